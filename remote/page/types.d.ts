// What the server sends. `remote/src/view/` makes each of these.

type State = "working" | "blocked" | "done" | "failed" | "stopped";

interface Row {
  id: string;
  name: string;
  state: State;
  /** A job has no conversation, and only asks. */
  kind: "background" | "command" | "terminal" | "job";
  interface: string | null;
  project: string | null;
  started: string;
  action: string;
  denials: number;
}

interface Approval {
  kind: "call" | "grant" | "unsandboxed" | "change";
  tool: string;
  says: string | null;
  action: string;
  preview: string | null;
  reason: string;
  rule: string | null;
  wants: string[];
  sandbox: string;
  allows: string[];
  suggestion: string | null;
  /** Why no device may say yes to it. */
  forbidden: string | null;
}

interface Question {
  header: string;
  text: string;
  multiple: boolean;
  options: { label: string; description: string; preview: string | null }[];
}

type Ask = { token: string } & ({ approval: Approval } | { question: Question });

interface Detail {
  row: Row;
  folder: string;
  branch: string | null;
  command: string | null;
  /** Messages that the model has yet to read. */
  unread: string[];
  ask: Ask | null;
}

interface Call {
  type: "call";
  id: string;
  tool: string;
  text: string;
}

interface Result {
  type: "result";
  id: string;
  outcome: "allowed" | "tried" | "approved" | "denied" | "not run";
  text: string;
  rule?: string | null;
  sandbox?: string | null;
  failed?: boolean;
  exit_code?: number | null;
  refused?: string[];
  changed?: string[];
  changed_count?: number;
  change?: string | null;
  held?: string[];
  holding?: "applied" | "dropped" | "waiting" | null;
}

type Item =
  | Call
  | Result
  | { type: "prompt"; text: string; device: string | null }
  | { type: "text" | "note" | "output"; text: string };

interface Page {
  items: Item[];
  /** Whether it follows on from the last page, or else replaces all. */
  continues: boolean;
  earlier: string | null;
  end: string;
}

interface Device {
  id: string;
  name: string;
  role: "view" | "control";
  notified: boolean;
  home: string | null;
  push_key: string;
  workspaces: string[];
}

/** The parts that have changed. The first event of a stream has them all. */
interface News {
  device?: Device;
  sessions?: Row[];
  session?: Detail | null;
  history?: Page;
  draft?: string | null;
}

interface FileChange {
  path: string;
  from: string | null;
  verb: string;
  added: number;
  removed: number;
  diff: string | null;
  instead: string | null;
}

interface Changes {
  files: FileChange[];
  more: number;
  folders: Record<string, number>;
  undone: boolean;
}

/** What fills the main pane. */
interface Pane {
  element: HTMLElement;
  /** The session that it follows, and how much of its history it has. */
  interest?: () => Record<string, string>;
  update?: (news: News) => void;
}
