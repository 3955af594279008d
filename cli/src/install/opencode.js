// Puts each of opencode's tool calls to toolgate. Written by `toolgate install opencode`.

// @ts-expect-error This file is checked without Node's types.
import { execFile } from "node:child_process";

/**
 * @typedef {{ bash?: unknown }} Permission
 * @typedef {{ permission?: Permission, agent?: Record<string, { permission?: Permission }>, mcp?: object }} Config
 * @typedef {{ tool: string, sessionID: string, callID: string }} Call
 * @typedef {Record<string, unknown>} Args
 * @typedef {{ permissionDecision?: string, permissionDecisionReason?: string, updatedInput?: Args, additionalContext?: string }} Reply
 */

const [program, programArgs] = ["toolgate", ["hook"]];
/** The tools that toolgate hears of again when they are done. */
const CHANGING = ["bash", "write", "edit", "apply_patch", "patch"];

/** @param {{ directory: string }} project */
export const Toolgate = async ({ directory }) => {
  /** @type {Config} */
  let config = {};
  /** @type {Map<string, string>} The agent of each session. */
  const agents = new Map();
  /** @type {Map<string, string>} What the model is to be told with a call's result. */
  const notes = new Map();

  /**
   * opencode calls an MCP server's tool `SERVER_TOOL`.
   * @param {string} tool
   */
  const mcpContext = (tool) => {
    const servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
    const [server] = servers.filter((name) => tool.startsWith(`${name}_`)).sort((a, b) => b.length - a.length);
    return server && tool !== "apply_patch" ? { server_name: server, tool_name: tool.slice(server.length + 1) } : null;
  };

  /**
   * Any failure is thrown, and opencode then does not run the call.
   * @param {string} name
   * @param {Call} call
   * @param {Args} args
   * @returns {Promise<Reply>}
   */
  const send = async (name, call, args) => {
    const agent = agents.get(call.sessionID) ?? "";
    const event = {
      hook_event_name: name,
      session_id: call.sessionID,
      tool_use_id: call.callID,
      cwd: directory,
      tool_name: call.tool,
      tool_input: args ?? {},
      mcp_context: mcpContext(call.tool),
      permission_mode: agent,
      opencode_rules: [config.permission?.bash, config.agent?.[agent]?.permission?.bash],
    };
    const printed = await new Promise((resolve, reject) => {
      /** @type {(error: Error | null, out: string, err: string) => void} */
      const done = (error, out, err) => (error ? reject(new Error(err || `toolgate: ${error.message}`)) : resolve(out));
      const { stdin } = execFile(program, programArgs, { cwd: directory, maxBuffer: Infinity }, done);
      // A hook that has stopped reading reports that itself.
      stdin.on("error", () => {}).end(JSON.stringify(event));
    });
    return printed ? JSON.parse(printed).hookSpecificOutput : {};
  };

  return {
    /** @param {Config} loaded */
    config: async (loaded) => {
      config = loaded;
    },
    /** @type {(turn: { sessionID: string }, sent: { message: { agent: string } }) => Promise<void>} */
    "chat.message": async ({ sessionID }, { message }) => {
      agents.set(sessionID, message.agent);
    },
    /** @type {(call: Call, pending: { args: Args }) => Promise<void>} */
    "tool.execute.before": async (call, { args }) => {
      const reply = await send("PreToolUse", call, args);
      if ((reply.permissionDecision ?? "allow") !== "allow") throw new Error(reply.permissionDecisionReason);
      if (reply.additionalContext) notes.set(call.callID, reply.additionalContext);
      if (!reply.updatedInput) return;
      // opencode goes on with this very object, and would not see a new one.
      for (const name of Object.keys(args)) delete args[name];
      Object.assign(args, reply.updatedInput);
    },
    /** @type {(call: Call & { args: Args }, result: { output?: string }) => Promise<void>} */
    "tool.execute.after": async (call, result) => {
      if (notes.has(call.callID) && result?.output) result.output += `\n\n${notes.get(call.callID)}`;
      notes.delete(call.callID);
      if (CHANGING.includes(call.tool)) await send("PostToolUse", call, call.args);
    },
  };
};
