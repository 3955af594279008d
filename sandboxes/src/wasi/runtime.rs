//! The one wasmtime engine of a process, and the clock that interrupts its guests.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::ModuleError;

/// How many guests run at once. The rest wait their turn.
const SLOTS: u32 = 16;
/// The longest that a busy guest holds its thread.
const TICK: Duration = Duration::from_millis(5);

pub(super) struct Runtime {
    pub engine: Engine,
    slots: Arc<Semaphore>,
    clock: Thread,
}

impl Runtime {
    pub fn get() -> Result<&'static Self, ModuleError> {
        static RUNTIME: OnceLock<Result<Runtime, String>> = OnceLock::new();
        let started = RUNTIME.get_or_init(|| Self::start().map_err(|error| format!("{error:#}")));
        let started = started.as_ref();
        started.map_err(|cause| ModuleError::Runtime(cause.clone()))
    }

    fn start() -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_exceptions(true);
        // The pool reserves more address space than some machines allow, so it is optional.
        let engine = Engine::new(config.clone().allocation_strategy(pool()))
            .or_else(|_| Engine::new(&config))?;
        let slots = Arc::new(Semaphore::new(SLOTS as usize));
        let (ticked, watched) = (engine.clone(), Arc::clone(&slots));
        let clock = thread::Builder::new()
            .name("wasi-clock".to_owned())
            .spawn(move || tick(&ticked, &watched))?;
        Ok(Self {
            engine,
            slots,
            clock: clock.thread().clone(),
        })
    }

    /// Waits for a free slot. The clock ticks for as long as any is held.
    pub async fn acquire_slot(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok();
        self.clock.unpark();
        slot
    }
}

fn tick(engine: &Engine, slots: &Semaphore) {
    loop {
        if slots.available_permits() == SLOTS as usize {
            thread::park();
        }
        thread::sleep(TICK);
        engine.increment_epoch();
    }
}

/// The pooling allocator reuses memory mappings, which saves a third of a small call's time. Each slot has room
/// for an interpreter with its native libraries, and no guest can use up another's slot.
fn pool() -> PoolingAllocationConfig {
    const INSTANCES: u32 = 256;
    const MEMORIES: u32 = 4;
    const TABLES: u32 = 16;
    const RESIDENT: usize = 1 << 20;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_stacks(SLOTS)
        .total_gc_heaps(SLOTS)
        .max_component_instance_size(64 << 20)
        .max_core_instance_size(16 << 20)
        .max_core_instances_per_component(INSTANCES)
        .total_core_instances(SLOTS * INSTANCES)
        .max_memories_per_module(MEMORIES)
        .max_memories_per_component(MEMORIES)
        .total_memories(SLOTS * (MEMORIES + 1))
        .max_tables_per_module(TABLES)
        .max_tables_per_component(TABLES)
        .total_tables(SLOTS * TABLES)
        .table_elements(1 << 20)
        .linear_memory_keep_resident(RESIDENT)
        .table_keep_resident(RESIDENT)
        .pagemap_scan(Enabled::Auto);
    pool
}
