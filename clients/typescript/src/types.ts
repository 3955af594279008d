/** What goes in and comes out. A field in snake case is one of `toolgate exec --schema`. */

export type Decision = "allow" | "try" | "ask" | "deny";

/** The session: the versions of the protocol and of toolgate, its id in the log, and where it works. */
export interface Hello {
  version: number;
  toolgate: string;
  session: string;
  workspace: string;
  cwd: string;
}

/** A tool, as the Messages API takes it. */
export interface Definition {
  name: string;
  description: string;
  input_schema: { type: "object"; [keyword: string]: unknown };
}

/** Something that the sandbox refused. */
export interface Refusal {
  op: "read" | "write" | "connect" | "exec" | "signal" | "sign";
  target: string;
  why: string;
}

/** How a call was decided, and what it did. */
export interface Meta {
  decision: Decision;
  verdict: Decision;
  rule: string | null;
  sandbox: string | null;
  tier: string | null;
  exit_code: number | null;
  timed_out: boolean;
  refused: Refusal[];
  changed: string[];
  refused_count: number;
  changed_count: number;
  stand_ins?: string[];
  held?: string[];
  holding?: "applied" | "dropped" | "waiting";
  change?: string;
  unsaved?: string;
  truncated?: boolean;
  failed?: boolean;
  task_id?: string;
  cwd?: string;
}

export type Block =
  | { type: "text"; text: string }
  | { type: "image"; source: { type: "base64"; media_type: string; data: string } };

/** The answer to a call. A denial is one too. Without `meta`, it is a block for the Messages API. */
export interface ToolResult {
  type: "tool_result";
  tool_use_id: string;
  is_error: boolean;
  content: string | Block[];
  meta: Meta;
}

/** More than a call's sandbox gives. */
export interface Permissions {
  read?: string[];
  write?: string[];
  net?: string[];
  sign?: boolean;
}

/** What an approver is asked. Any of its text may be the model's, so escape it before showing it. */
export interface ApprovalRequest {
  type: "approval_request";
  id: string;
  kind: "call" | "grant" | "unsandboxed" | "change";
  name: string;
  input: Record<string, unknown>;
  reason: string;
  rule: string | null;
  sandbox: string;
  allows: string[];
  wanted?: Permissions;
  preview?: string;
  suggestion?: string;
}

/** An approver's answer, where a plain yes or no says too little. */
export interface Approval {
  allow: boolean;
  always?: boolean;
  share?: boolean;
  by?: string;
  reason?: string;
}

/** One answer that the user can choose. */
export interface Choice {
  label: string;
  description: string;
  preview?: string;
}

/** A question from `AskUserQuestion`. */
export interface Question {
  question: string;
  header: string;
  multiSelect: boolean;
  options: Choice[];
}

/** Each question's text, and its answer. */
export type Answers = Record<string, string>;

/** News of a background job. */
export interface Notification {
  type: "notification";
  task_id: string;
  text: string;
}

/** A piece of a command's output. No piece ends in the middle of a character. */
export interface Output {
  /** `rerun` has no data: the output so far was that of a trial, and the command now starts again. */
  channel: "stdout" | "stderr" | "rerun";
  data: Buffer;
}

/** What a command wrote, and toolgate's remarks on it, such as why it was denied. */
export interface Completed {
  /** `null` if it was denied, cancelled or ended at a limit. */
  exitCode: number | null;
  stdout: Buffer;
  stderr: Buffer;
  remarks: string;
  meta: Meta;
}

export interface SyncOptions {
  /** The folder that calls work in. By default toolgate finds it from the current one. */
  workspace?: string;
  /** A file that replaces all but the managed policy. */
  policy?: string;
  /** The verdict on calls that no rule matches. */
  default?: Decision;
  /** The log's file. */
  audit?: string;
  /** Whether everything runs in the `readonly` sandbox. */
  readOnly?: boolean;
  /** The only tools that exist. */
  tools?: string[];
  /** Asked when the policy says to ask. With none, such a call is denied. */
  approver?: (request: ApprovalRequest) => boolean | Approval;
  /** Answers `AskUserQuestion`. */
  answerer?: (questions: Question[]) => Answers;
  /** Hears of background jobs. */
  onNotification?: (news: Notification) => void;
  /** The most bytes of one call's output that are kept in memory: 64 MiB by default. */
  maxOutput?: number;
  /** toolgate's environment, in place of this program's. */
  env?: NodeJS.ProcessEnv;
  /** The program. By default the `toolgate` on `PATH`. */
  binary?: string;
  /** More flags for `toolgate exec`. */
  args?: string[];
}

export interface Options extends Omit<SyncOptions, "approver" | "answerer"> {
  /** Asked when the policy says to ask. With none, such a call is denied. */
  approver?: (request: ApprovalRequest) => boolean | Approval | Promise<boolean | Approval>;
  /** Answers `AskUserQuestion`. */
  answerer?: (questions: Question[]) => Answers | Promise<Answers>;
}

export interface CallOptions {
  /** The `tool_use` block's id, for the result and the log. */
  id?: string;
  /** Cancels the call, which then fails with the signal's reason. */
  signal?: AbortSignal;
  /** Given a command's output while it runs. In an async session, a promise that it returns is awaited. */
  onOutput?: (output: Output) => unknown;
}

export interface RunOptions extends CallOptions {
  stdin?: string | Uint8Array;
  /** In milliseconds. There is none by default. */
  timeout?: number;
  /** Whether standard error goes where standard output does, which keeps their order. */
  mergeStderr?: boolean;
  /** Whether the processes that it leaves running go on as a background job. If not, they are ended. */
  linger?: boolean;
}
