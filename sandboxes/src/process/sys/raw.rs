//! System calls for code that shares the engine's memory without being one of its threads.
//!
//! libc keeps `errno` in thread-local storage, and such code has none of its own.

use std::arch::asm;

use nix::errno::Errno;

/// Makes a system call. Missing arguments are zero.
///
/// # Safety
///
/// Every argument that the kernel takes as an address must point to memory of the size and
/// mutability that the call needs, and the call must not close a descriptor that Rust code owns.
pub unsafe fn call(number: libc::c_long, arguments: &[usize]) -> Result<usize, Errno> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the kernel's calling convention, under which only `rcx` and `r11` are lost.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is the kernel's calling convention, under which no other register is lost.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") argument(0) => result,
            in("x1") argument(1), in("x2") argument(2), in("x3") argument(3),
            in("x4") argument(4), in("x5") argument(5),
            options(nostack),
        );
    }
    match result {
        -4095..0 => Err(Errno::from_raw(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// The address of something that the kernel reads.
pub fn input<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).expose_provenance()
}

/// The address of something that the kernel writes.
pub fn output<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}
