/** Both kinds of session, against the real program, which must be on `PATH`. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { describe, type TestContext, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import * as toolgate from "../src/index.js";
import type schema from "./schema.json";

const SECRET = "Zr6Yx1Qp9Tb4Wn7Kc2Vd";
const ENDLESS = "echo $$ >pid; echo begun; exec sleep 900";

// This compiles only if each type has exactly the fields that the schema gives it.
type Defined = (typeof schema)["$defs"];
type Fields<T> = Exclude<keyof T, "type">;
type Differing<T, Name extends keyof Defined> = Defined[Name] extends { properties: infer P }
  ? Exclude<Fields<T>, keyof P> | Exclude<Fields<P>, keyof T>
  : Name;
type None<T extends never> = T;
export type Drift = None<
  | Differing<toolgate.ApprovalRequest, "ApprovalRequest">
  | Differing<toolgate.Choice, "Choice">
  | Differing<toolgate.Definition, "Definition">
  | Differing<toolgate.Hello, "Hello">
  | Differing<toolgate.Meta, "Meta">
  | Differing<toolgate.Notification, "Notification">
  | Differing<toolgate.Permissions, "Permissions">
  | Differing<toolgate.Question, "Question">
  | Differing<toolgate.Refusal, "Refusal">
  | Differing<toolgate.ToolResult, "ToolResult">
>;

type Session = toolgate.Toolgate | toolgate.ToolgateSync;
const sessions: Session[] = [];

/** Moves to a workspace in a scratch home, and returns the environment for that. */
function enterScratch(t: TestContext): NodeJS.ProcessEnv {
  // Not under /tmp, where sandboxes may make entries of their own.
  const home = fs.mkdtempSync("/var/tmp/toolgate-");
  for (const folder of ["project", "run"]) fs.mkdirSync(`${home}/${folder}`, { mode: 0o700 });
  process.chdir(`${home}/project`);
  fs.writeFileSync(".env", `API_TOKEN=${SECRET}\n`);
  t.after(async () => {
    await Promise.all(sessions.splice(0).map((session) => session.close()));
    fs.rmSync(home, { recursive: true, maxRetries: 10 });
  });
  return { HOME: home, XDG_RUNTIME_DIR: `${home}/run`, PATH: process.env.PATH };
}

async function startAsync(t: TestContext, options: toolgate.Options): Promise<toolgate.Toolgate> {
  const gate = await toolgate.Toolgate.start({ env: enterScratch(t), ...options });
  sessions.push(gate);
  return gate;
}

async function startSync(t: TestContext, options: toolgate.SyncOptions): Promise<Session> {
  const gate = new toolgate.ToolgateSync({ env: enterScratch(t), ...options });
  sessions.push(gate);
  return gate;
}

const pid = (): string => fs.readFileSync("pid", "utf8").trim();
const hasEnded = (): boolean => !fs.existsSync(`/proc/${pid()}`);

async function until(condition: () => boolean): Promise<void> {
  for (let tries = 0; !condition(); tries++) {
    assert(tries < 9000);
    await setTimeout(10);
  }
}

function fail(): never {
  throw new URIError("from a callback");
}

const starts: Record<string, typeof startSync> = { async: startAsync, blocking: startSync };
for (const [kind, start] of Object.entries(starts)) {
  describe(kind, () => {
    test("a listed tool can be called, and a denial is a result", async (t) => {
      const gate = await start(t, { tools: ["Write"] });
      assert.equal((await gate.tools())[0]?.name, "Write");
      const result = await gate.call("Write", { file_path: "new", content: "x" }, { id: "toolu_1" });
      assert.deepEqual([result.tool_use_id, result.meta.decision], ["toolu_1", "deny"]);
    });

    test("bytes go in and come out whole", async (t) => {
      const gate = await start(t, { default: "allow" });
      const stdin = Buffer.from(Array.from({ length: 2_000_000 }, (_, index) => index));
      const done = await gate.run("cat; printf '\u2028é' >&2; exit 3", { stdin });
      assert.deepEqual([done.stdout.equals(stdin), `${done.stderr}`, done.exitCode], [true, "\u2028é", 3]);
    });

    test("output is streamed and redacted", async (t) => {
      const gate = await start(t, { default: "allow" });
      fs.writeFileSync("copy", `${SECRET}\n`);
      let shown = "";
      const onOutput = (piece: toolgate.Output): void => {
        shown += piece.data;
        fs.writeFileSync("go", "");
      };
      const command = "cat copy; until [ -e go ]; do sleep 0.05; done; echo two";
      const { content } = await gate.call("Bash", { command }, { onOutput });
      assert(`${content}`.startsWith(shown) && shown.endsWith("two\n") && !shown.includes(SECRET));
    });

    test("a timeout and a cancel keep the output so far", async (t) => {
      const gate = await start(t, { default: "allow" });
      assert.equal((await gate.run("sleep 900", { timeout: 100 })).meta.timed_out, true);
      const done = await gate.run(ENDLESS, { id: "slow", onOutput: () => gate.cancel("slow") });
      assert.deepEqual([done.exitCode, `${done.stdout}`, hasEnded()], [null, "begun\n", true]);
    });

    test("an abort, an error in onOutput and endless output each end the command", async (t) => {
      const gate = await start(t, { default: "allow", maxOutput: 1 << 20 });
      const controller = new AbortController();
      const aborting = { signal: controller.signal, onOutput: () => controller.abort() };
      for (const [command, options, name] of [
        [ENDLESS, aborting, "AbortError"],
        [ENDLESS, { onOutput: fail }, "URIError"],
        ["echo $$ >pid; exec yes", {}, "OutputLimitError"],
      ] as const) {
        await assert.rejects(async () => gate.run(command, options), { name });
        assert(hasEnded());
      }
    });

    test("the approver decides, and a trial's output is not repeated", async (t) => {
      const gate = await start(t, {
        approver: ({ input }) => `${input.command}`.includes("yes") || { allow: false, reason: "not today" },
      });
      assert.equal(`${(await gate.run("echo once; touch yes")).stdout}`, "once\n");
      assert.match((await gate.run("touch no")).remarks, /not today/);
      assert.deepEqual(["yes", "no"].map(fs.existsSync), [true, false]);
    });

    for (const [approver, error] of [
      [fail, URIError],
      [() => "no" as never, TypeError],
    ] as const) {
      test(`an approver that fails with ${error.name} denies`, async (t) => {
        const gate = await start(t, { approver });
        await assert.rejects(async () => gate.call("Write", { file_path: "new", content: "x" }), error);
        assert.equal((await gate.run("ls new")).exitCode, 2);
      });
    }

    test("a question reaches the answerer", async (t) => {
      const gate = await start(t, { answerer: () => ({ "Which?": "b" }) });
      const questions = [{ question: "Which?", header: "h", options: [{ label: "a" }, { label: "b" }] }];
      assert.match(`${(await gate.call("AskUserQuestion", { questions })).content}`, /Which\? b/);
    });

    test("a background job's requests and news are heard", async (t) => {
      const news: string[] = [];
      const gate = await start(t, { approver: () => true, onNotification: (it) => news.push(it.task_id) });
      const command = "until [ -e go ]; do sleep 0.05; done; touch new";
      const { task_id } = (await gate.call("Bash", { command, run_in_background: true })).meta;
      fs.writeFileSync("go", "");
      await gate.call("TaskOutput", { task_id, block: true, timeout: 90_000 });
      await gate.close();
      assert.deepEqual([news, fs.existsSync("new")], [[task_id], true]);
    });

    test("input that toolgate cannot read fails that call alone", async (t) => {
      const gate = await start(t, {});
      await assert.rejects(async () => gate.run("echo \ud800"), { name: "ToolgateError" });
      assert.equal((await gate.run("true")).exitCode, 0);
    });

    test("a session that cannot start says why", async (t) => {
      await assert.rejects(start(t, { policy: "missing.policy" }), /status 125.*missing\.policy/s);
      await assert.rejects(start(t, { binary: "./missing" }), /did not start.*ENOENT/);
    });

    test("the death of toolgate fails open and later calls", async (t) => {
      const gate = await start(t, { default: "allow", audit: "../log" });
      const killToolgate = (): void => {
        const record = JSON.parse(fs.readFileSync("../log", "utf8").split("\n")[0] ?? "");
        assert(record.pid > 1);
        process.kill(record.pid, "SIGKILL");
      };
      await assert.rejects(async () => gate.run(ENDLESS, { onOutput: killToolgate }), /SIGKILL/);
      await assert.rejects(async () => gate.tools(), toolgate.SessionEndedError);
      await until(hasEnded);
    });

    test("Ctrl-C ends the program, and so the command", async (t) => {
      const script = `
        import { Toolgate, ToolgateSync } from "${new URL("../src/index.js", import.meta.url)}";
        const gate = await ${kind === "async" ? "Toolgate.start" : "new ToolgateSync"}({ default: "allow" });
        await gate.run(${JSON.stringify(ENDLESS)}, { onOutput: () => console.log("begun") });`;
      const program = spawn(process.execPath, ["--input-type=module", "-e", script], {
        env: enterScratch(t),
      });
      await once(program.stdout, "data");
      program.kill("SIGINT");
      await until(hasEnded);
    });
  });
}

test("calls that are open at once each get their own results", async (t) => {
  const gate = await startAsync(t, { default: "allow" });
  const numbers = Array.from({ length: 20 }, (_, index) => `${index}`);
  const all = await Promise.all(numbers.map((number) => gate.run(`printf ${number}`)));
  assert.deepEqual(
    all.map((done) => `${done.stdout}`),
    numbers,
  );
});

test("an abort does not wait for an approver that never answers", async (t) => {
  const controller = new AbortController();
  const gate = await startAsync(t, { approver: () => new Promise(() => controller.abort()) });
  await assert.rejects(gate.run("touch new", { signal: controller.signal }), { name: "AbortError" });
  assert(!fs.existsSync("new"));
});
