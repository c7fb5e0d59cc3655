// The API's shapes, as far as a client needs them. /api/openapi.json has every field.

export interface ModelChoice {
  provider: string;
  model: string;
}

export interface Summary extends ModelChoice {
  id: string;
  owner: string;
  title: string;
  thinking: "omit" | "inline";
  instructions: string | null;
  parent?: string;
  about?: string;
  updated_at: number;
}

export interface Attachment {
  id: string;
  kind: "page" | "video" | "pdf" | "image" | "quote";
  title: string;
  url?: string;
}

export interface Attached {
  context?: Attachment[];
  images?: Attachment[];
  left_out?: string[];
}

export interface ToolStep {
  id: string;
  name: string;
  status: "running" | "completed" | "failed" | "stopped";
  preview: string;
}

export interface Message extends Attached, Partial<ModelChoice> {
  id: string;
  turn: string;
  role: "user" | "assistant";
  author: string;
  status: "queued" | "streaming" | "done" | "failed" | "cancelled" | "interrupted";
  text: string;
  reasoning?: string;
  tools?: ToolStep[];
  truncated?: boolean;
  usage?: { input_tokens?: number; output_tokens?: number; cached_tokens?: number };
  error?: { kind: string; message: string };
  choices?: { question: string; choices: string[] };
  versions?: string[];
  created_at: number;
}

export interface Field {
  name: string;
  text: string;
  choices: string[];
  required: boolean;
  multiple: boolean;
}

export interface Card {
  id: string;
  conversation: string;
  /** Set if that conversation is a thread. */
  parent?: string;
  author: string;
  provider: string;
  kind: "approval" | "clarification";
  text: string;
  choices: string[];
  fields?: Field[];
  tool?: string;
  /** Where the command would run, if the agent says. */
  folder?: string;
  deadline: number;
}

export interface Page extends Summary {
  messages: Message[];
  earlier: string | null;
  agent_session: { id: string; resume: string | null } | null;
  pending: Card[];
  attached: Attached;
}

export type Event = { conversation_id: string; cursor: number; turn?: string } & (
  | { type: "snapshot"; conversation: Page }
  | { type: "updated"; conversation: Summary }
  | { type: "attached"; attached: Attached }
  | { type: "queued"; text: string; message?: Message }
  | { type: "started" | "done" | "cancelled" | "failed"; message: Message }
  | { type: "delta" | "reasoning" | "notice" | "retrying"; text: string }
  | ({ type: "tool" } & ToolStep)
  | { type: "pending"; pending: Card }
  | { type: "settled"; id: string; outcome: string; by: string | null }
  | { type: "deleted" | "unshared" }
);

/** A user's message and its answer. */
export interface Turn {
  id: string;
  question: Message;
  /** Absent while the turn is queued. Its `id` may be empty until the turn ends. */
  answer?: Message;
  notices: string[];
  /** What the answer waits for, if the server has said. */
  waiting?: string;
}

/** A conversation, kept up to date from its events. */
export interface Conversation extends Omit<Page, "messages"> {
  turns: Turn[];
  queued: Turn[];
}

export interface NewContext {
  title: string;
  url?: string;
  text?: string;
  pdf?: string;
  kind?: "page" | "video";
}

export interface NewMessage {
  text: string;
  images?: string[];
  context?: NewContext[];
  when_busy?: "queue" | "interrupt" | "reject";
  replaces?: string;
  backfill?: boolean;
}

export type Reply = { decision: string } | { answer: string | Record<string, string | string[]> };

export interface Person {
  id: string;
  name: string;
  role: "admin" | "member";
  groups: string[];
  /** They have never signed in. */
  invited?: boolean;
  /** Lists such as `allow` match them as `id:ID`, and not by name. */
  id_only?: boolean;
  /** Only on your own record. */
  recoveries?: Recovery[];
  removed_at?: number;
}

export interface Recovery {
  made_at: number;
  used_at: number | null;
}

export interface Provider {
  id: string;
  api: string;
  agent: boolean;
  added: boolean;
  assistant?: boolean;
  models: string[];
  reachable: boolean | null;
  /** For admins: the latest time in the last week that this agent acted without asking. */
  unasked?: { at: number; detail: string };
  error?: { kind: string; message: string };
}

export interface Providers {
  providers: Provider[];
  choices: ModelChoice[];
  default: ModelChoice | null;
}
