// Generated from /api/openapi.json by `npm run types`. Do not edit.

/** The result of a reply that settled its card. */
export type Accepted = {
  outcome: Settlement;
  turn?: TurnId | null;
};

/** What a person may do in one conversation. Each role includes the rights of those before it. */
export type Access = "viewer" | "writer" | "approver" | "owner";

/** How much work this process holds at one moment. */
export type ActivityCounts = {
  /** Conversations in memory. */
  loaded: number;
  /** Turns that are running. */
  running: number;
  /** Async tasks: for connections to clients and providers, conversations, turns and background work. */
  tasks: number;
  /** Open subscriptions. */
  viewers: number;
};

export type AddedPerson = Person & {
  link?: string | null;
  /** It is never shown again, and neither is `link`. */
  token?: string | null;
};

/** One person's limits. */
export type Allowance = {
  concurrent_turns?: number | null;
  /** The most that the person's own conversations may hold, in MiB. */
  storage_mib?: number | null;
  /** The token budget for each period. */
  tokens?: number | null;
  turns_per_minute?: number | null;
};

/** Why a request was refused. */
export type ApiError = {
  by?: UserId | null;
  kind: ErrorKind;
  /** The cause, and what to do about it. */
  message: string;
  outcome?: Settlement | null;
};

/** The descriptions of some attachments. The content of each is read from its own route. */
export type AttachedView = {
  context?: Attachment[];
  images?: Attachment[];
  /** A sentence for each reason why images were left out. */
  left_out?: string[];
};

/** The description of a page, document or image that goes with a user message. */
export type Attachment = {
  /** Whether the same page was attached before, with other content. */
  changed?: boolean;
  /** A hash of the content. */
  digest: string;
  id: AttachmentId;
  kind: AttachmentKind;
  /** The number of characters in the text, or in an image's URL. */
  size: number;
  title: string;
  /** Where a page came from, or an image that is not embedded. It is never fetched. */
  url?: string | null;
};

/** Identifies an attached text or image. */
export type AttachmentId = string;

/** What an attachment holds. */
export type AttachmentKind = "page" | "video" | "pdf" | "image" | "quote";

/** The kind of thing that an audit entry records. */
export type AuditAction = "user_added" | "user_changed" | "user_removed" | "token_made" | "token_revoked" | "tokens_ended" | "recovery_link_made" | "recovered" | "erased" | "shared" | "unshared" | "decided" | "unasked" | "provider_set" | "provider_removed";

/** One line of the audit log. */
export type AuditEntry = {
  act: AuditAction;
  /** In milliseconds since 1970. */
  at: number;
  by?: UserId | null;
  /** What happened, in words. */
  detail: string;
  /** The id of the person, conversation or provider that was acted on. */
  subject: string;
};

export type AuditPage = {
  entries: AuditView[];
  /** Null on the last page. */
  next?: string | null;
};

/** One entry of the audit log. */
export type AuditView = AuditEntry & {
  /** The name of `by`, even if they have been removed. */
  by_name?: string | null;
};

/** One person's limits, and what they have used in this period. */
export type Budget = {
  /** The limits that apply, from the config file or an admin. */
  limits: Allowance;
  /** The limits that an admin has set for this person. */
  own: Allowance;
  /** The first day of the next period, in UTC. */
  renews: string;
  /** The turns that are running now. */
  running: number;
  /** The tokens used in this period. */
  spent: number;
  /** The size of their conversations. Null for someone with no storage limit. */
  stored_bytes?: number | null;
  user: UserId;
};

/** The budgets that the caller may see. */
export type BudgetList = {
  budgets: Budget[];
};

/** An approval or a question that waits for a person. */
export type Card = {
  author: UserId;
  /** For an approval, the decisions on offer. For a single question, suggested answers. */
  choices: string[];
  conversation: ConversationId;
  /** When the card expires and is denied, in milliseconds since 1970. */
  deadline: number;
  /** For a question that asks several things at once, each of them. */
  fields?: Field[];
  /** The folder in which an approved command would run, if the agent says. `text` names it too. */
  folder?: string | null;
  id: PendingId;
  kind: CardKind;
  parent?: ConversationId | null;
  provider: string;
  /** The whole command, diff or question. */
  text: string;
  /** For an approval, the tool that the agent wants to use. */
  tool?: string | null;
  turn: TurnId;
};

/** A `clarification` is a question. */
export type CardKind = "approval" | "clarification";

/** A person's decision on an approval, from the narrowest to the widest. */
export type Choice = "deny" | "once" | "session" | "always";

/** A question that an answer ends with, and the replies that it offers. To pick one, send it as a message. */
export type Choices = {
  choices: string[];
  question: string;
};

export type ContextKind = "page" | "video";

export type ConversationChange = {
  /** Gives an agent, with the next message, a transcript of the turns that its session lacks. */
  backfill?: boolean | null;
  head?: MessageId | null;
  /** Empty removes them. */
  instructions?: string | null;
  /** Default, if the provider changes: its first model. */
  model?: string | null;
  provider?: string | null;
  title?: string | null;
};

/** Identifies a conversation. */
export type ConversationId = string;

export type ConversationList = {
  conversations: ListedConversation[];
  /** Null on the last page. */
  next?: string | null;
};

/** A conversation with one page of its messages. */
export type ConversationView = Summary & {
  agent_session?: SessionView | null;
  /** The attachments that wait for the next message. */
  attached: AttachedView;
  earlier?: MessageId | null;
  /** Oldest first. Queued messages come last. */
  messages: MessageView[];
  /** The cards that wait for a person, oldest first. */
  pending: Card[];
};

export type DecisionList = {
  decisions: DecisionView[];
  next?: PendingId | null;
};

/** How one approval or question was settled. */
export type DecisionView = {
  /** The reply to a question. */
  answer?: string | null;
  /** In milliseconds since 1970. */
  at: number;
  by?: UserId | null;
  /** The name of `by`, even if they have been removed. */
  by_name?: string | null;
  grant?: GrantId | null;
  outcome: Settlement;
  request: Card;
  /** The pattern of the approval policy that decided in a person's place. */
  rule?: string | null;
};

/** An event as it travels, the same over SSE and the WebSocket. */
export type Envelope = Event & {
  conversation_id: ConversationId;
  /** Resume from here to get exactly the events after this one. */
  cursor: EventId;
  turn?: TurnId | null;
};

export type ErrorBody = {
  error: ApiError;
};

export type ErrorKind = "bad_request" | "auth" | "forbidden" | "not_found" | "timeout" | "busy" | "conflict" | "too_large" | "rate_limit" | "internal" | "upstream" | "unavailable";

/** Something that has happened in a conversation. A client must ignore a `type` that it does not know. */
export type Event = {
  conversation: ConversationView;
  type: "snapshot";
} | {
  message?: MessageView | null;
  text: string;
  type: "queued";
} | {
  /** An agent answers, so the final text may differ from the deltas. */
  agent?: boolean;
  /** The user's message. */
  message: MessageView;
  type: "started";
} | {
  text: string;
  type: "retrying";
} | {
  /** Whether the notice is appended to the answer as a part. If not, it is only a passing remark. */
  stored?: boolean;
  text: string;
  type: "notice";
} | {
  text: string;
  type: "delta";
} | {
  text: string;
  type: "reasoning";
} | StepView & {
  type: "tool";
} | {
  type: "image";
  /** A `data:` URL. */
  url: string;
} | {
  pending: Card;
  type: "pending";
} | {
  by?: UserId | null;
  id: PendingId;
  outcome: Settlement;
  type: "settled";
} | {
  message: MessageView;
  type: "done";
} | {
  message: MessageView;
  type: "cancelled";
} | {
  message: MessageView;
  type: "failed";
} | {
  conversation: Summary;
  type: "updated";
} | {
  attached: AttachedView;
  type: "attached";
} | {
  type: "deleted";
};

/** An event's place in its conversation. It only grows, and stays below 2^53. */
export type EventId = number;

/** One of the things that a question asks. */
export type Field = {
  /** Suggested replies. Whether other text is accepted is up to the agent. */
  choices: string[];
  /** Whether the reply may be a list. */
  multiple: boolean;
  /** The key of this field in a reply. */
  name: string;
  required: boolean;
  text: string;
};

/** A standing permission for one exact command in one folder. */
export type Grant = {
  /** The person whose messages the grant covers. */
  author: UserId;
  /** The command, or all the arguments of a tool that is not a shell. */
  command: string;
  conversation?: ConversationId | null;
  created_at: number;
  /** The one folder that the grant holds in. If null, it holds only where the agent names no folder. */
  folder?: string | null;
  id: GrantId;
  provider: string;
  tool: string;
  /** The person who gave the grant. */
  user: UserId;
};

/** Identifies a grant, which allows later commands without a card. */
export type GrantId = string;

export type GrantList = {
  grants: Grant[];
};

export type IssuedToken = {
  id: TokenId;
  /** Shown only here. */
  token: string;
};

/** A conversation as a list shows it. */
export type ListedConversation = Summary & {
  /** A turn is running or queued. */
  running: boolean;
};

/** What this node and each provider are doing now. */
export type Load = ActivityCounts & {
  providers: ProviderLoad[];
};

/** Someone that a conversation is shared with. */
export type Member = {
  role: Access;
  user: UserId;
};

export type MemberList = {
  members: MemberView[];
};

export type MemberView = Member & {
  /** An owner who has been removed keeps their name here. */
  name: string;
};

/** Identifies a user message or an answer. */
export type MessageId = string;

/** A user's message or an answer. */
export type MessageView = AttachedView & {
  author: UserId;
  /** The author's name. Only a user's message in a shared conversation has it. */
  author_name?: string | null;
  choices?: Choices | null;
  created_at: number;
  error?: TurnError | null;
  id: MessageId;
  model?: string | null;
  notices?: NoticeView[];
  parent?: MessageId | null;
  /** The answer in the order in which it was written. Absent if it is at most a reasoning followed by a text. */
  parts?: PartView[];
  provider?: string | null;
  /** All of the answer's reasonings, joined. */
  reasoning?: string | null;
  role: Role;
  status: Status;
  /** All of the message's texts, joined. */
  text: string;
  tools?: StepView[];
  /** Whether the answer is cut short, even after one continuation. */
  truncated?: boolean;
  turn: TurnId;
  usage?: Usage | null;
  /** Every version of a user's message that was edited or regenerated, oldest first. */
  versions?: MessageId[] | null;
};

/** A provider, and one of its models. */
export type ModelChoice = {
  model: string;
  provider: string;
};

/** A list of names, which may also be written as one string with commas between them. */
export type Names = string[] | string;

export type NewAttachments = {
  context?: NewContext[] | null;
  /** Each an http(s) URL or a base64 `data:` URL. */
  images?: string[] | null;
};

export type NewContext = {
  kind?: ContextKind | null;
  /** A PDF in base64, which is attached as its text. */
  pdf?: string | null;
  /** The content. Give this or `pdf`. */
  text?: string | null;
  title?: string;
  url?: string | null;
};

export type NewConversation = {
  /** Follows the operator's system prompt. */
  instructions?: string | null;
  /** Your own name for it, such as a tab's id. Using one again gives the same conversation. */
  key?: string | null;
  /** Default: the provider's first model. */
  model?: string | null;
  /** Default: your default, which is at first the first provider. */
  provider?: string | null;
  thinking?: Thinking | null;
};

/** The provider and model for the caller's new conversations. */
export type NewDefault = {
  /** Default: the provider's first. */
  model?: string | null;
  provider: string;
};

export type NewFork = {
  /** Gives an agent's new session a transcript of the copied turns. */
  backfill?: boolean;
  message?: MessageId | null;
};

export type NewMessage = {
  /** Gives an agent a transcript of the turns that its session lacks. */
  backfill?: boolean | null;
  context?: NewContext[] | null;
  /** Each an http(s) URL or a base64 `data:` URL. */
  images?: string[] | null;
  replaces?: MessageId | null;
  /** May be left out if something is attached. */
  text?: string | null;
  when_busy?: WhenBusy | null;
};

export type NewPerson = {
  groups?: string[];
  /** Gives a link that signs a browser in, once, in place of a token. */
  invite?: boolean;
  name: string;
  role?: UserRole;
};

export type NewShare = {
  /** Any but `owner`. */
  role: Access;
};

export type NewThread = {
  /** The answer that the thread is about. */
  message: MessageId;
  /** The part of it that was selected. */
  quote: string;
};

export type NewToken = {
  name: string;
};

/** Something from the server that changes how an answer should be read. */
export type NoticeView = {
  text: string;
};

/** One piece of an answer. */
export type PartView = {
  text: string;
  type: "text";
} | {
  text: string;
  type: "reasoning";
} | {
  /** The id of an entry of the message's `tools`. */
  id: string;
  type: "tool";
} | {
  text: string;
  type: "notice";
} | {
  type: "image";
  /** A `data:` URL. */
  url: string;
};

/** Identifies a card. The ids that one process makes sort in the order of their making. */
export type PendingId = string;

export type PendingList = {
  pending: Card[];
};

/** Someone who has an account on this server. */
export type Person = {
  groups: string[];
  id: UserId;
  /** Whether lists such as `allow` match this person only as `id:ID` or by group, and not by name. That is so if a removed person had the name, or if nobody has verified it. */
  id_only?: boolean;
  /** Whether the person has been invited, and has not signed in yet. */
  invited?: boolean;
  /** The limits that an admin has set for this person, in place of the config file's. */
  limits?: Allowance;
  name: string;
  /** The latest recovery links that were made for this account, oldest first. */
  recoveries?: Recovery[];
  /** When an admin removed the person, in milliseconds since 1970. */
  removed_at?: number | null;
  role: UserRole;
};

export type PersonChange = {
  /** Replaces the person's groups. */
  groups?: string[] | null;
  limits?: Allowance | null;
  role?: UserRole | null;
};

export type PersonList = {
  users: Person[];
};

/** The settings of a well-known provider. */
export type Preset = {
  api: string;
  base_url: string;
  /** The variable in which the vendor's own tools look for the API key. Null if the provider needs no key. */
  key_variable?: string | null;
  name: string;
  /** The default model, if the provider lists it. */
  preferred_model?: string | null;
};

/** The choices for adding a provider. */
export type PresetList = {
  /** The protocols that an added provider may speak. */
  apis: string[];
  presets: Preset[];
};

/** One message of a previewed request. */
export type PromptMessage = {
  /** The URLs of the message's images. */
  images?: string[];
  role: Role;
  text: string;
};

/** The first request that a message would make, as a person may see it. */
export type PromptView = {
  /** Attached text that is uploaded beside the message, as `page-context.md`. */
  document?: string | null;
  messages: PromptMessage[];
  model: string;
  /** Null if the provider has no place for a system prompt. The prompt then follows the text of the first message that a session is sent. */
  system?: string | null;
};

/** A provider's settings, or the ones to change. A field that is left out keeps its value. Settings that could run a program or read the server's variables can come only from the config file. */
export type ProviderChange = {
  allow?: Names | null;
  /** Required for a new provider, as is `base_url`. */
  api?: string | null;
  /** Empty means no key. The present key is kept only while `base_url` stays the same. */
  api_key?: string | null;
  base_url?: string | null;
  extra_body?: Record<string, unknown> | null;
  /** Null means no limit. */
  max_concurrency?: number | null;
  models?: Names | null;
};

/** The providers that the caller may use. */
export type ProviderList = {
  /** One entry for each model, in the same order. */
  choices: ModelChoice[];
  default?: ModelChoice | null;
  /** The reachable providers come first. Otherwise the order is the configured one. */
  providers: ProviderView[];
};

/** What one provider is doing now, on this node. */
export type ProviderLoad = {
  id: string;
  max_concurrency?: number | null;
  /** Whether its latest use worked. Null before the first. */
  reachable?: boolean | null;
  /** Calls that are running. */
  running: number;
  /** Calls that wait because of `max_concurrency`. An assistant shares its provider's queue. */
  waiting: number;
};

/** One provider, with its models and health. */
export type ProviderView = {
  /** Whether an admin added it through the API, and so can remove it. */
  added: boolean;
  /** Whether it is an agent, which takes actions and keeps a session. */
  agent: boolean;
  /** The protocol. `sim` is a simulator, not a model. */
  api: string;
  /** Whether it is an assistant: a provider and model under another name, with a prompt. */
  assistant?: boolean;
  error?: TurnError | null;
  id: string;
  /** The last list that could be fetched, with the default model first. */
  models: string[];
  /** Whether its latest use worked. Null before the first. */
  reachable?: boolean | null;
  unasked?: AuditEntry | null;
};

/** When a recovery link was made, and when someone signed in with it. */
export type Recovery = {
  made_at: number;
  used_at?: number | null;
};

export type RecoveryLink = {
  /** Shown only here. It signs one browser in, once, within an hour. */
  link: string;
};

export type Regeneration = {
  /** Gives an agent's new session a transcript of the earlier turns. */
  backfill?: boolean;
  message?: MessageId | null;
};

export type Rendering = {
  /** The blocks that more text cannot change. */
  html: string;
  /** The blocks that more text may change. Empty unless the text is `growing`. */
  open: string;
  /** How much of the text they stand for, in UTF-16 code units. Send only the rest next time. */
  settled: number;
};

export type RenderingList = {
  renderings: Rendering[];
};

/** A person's reply to a card. Exactly one of the two fields is set. */
export type Reply = {
  /** For a question: text, or an object by field. */
  answer?: unknown;
  decision?: Choice | null;
};

/** How a person wants to be answered, in the conversations that they own. */
export type ReplyPreferences = {
  /** Added to the system prompt, after the operator's part. */
  instructions?: string;
  /** The name or tag of the language to answer in. If it is empty, the server's setting applies. */
  reply_language?: string;
};

/** Which side of the conversation wrote a message. */
export type Role = "user" | "assistant";

/** An agent's own session for a conversation. */
export type SessionView = {
  id: string;
  /** The shell command that opens the session in the agent's own interface, on the agent's machine. */
  resume?: string | null;
};

/** How a card ended: with one of the choices for an approval, or in one of three other ways. */
export type Settlement = "once" | "session" | "always" | "deny" | "answered" | "expired" | "withdrawn";

/** What a client sends. Each command gets one `ok` or `error`, which repeats its `ref`. */
export type SocketCommand = {
  conversation_id: ConversationId;
  cursor?: EventId | null;
  type: "subscribe";
} | {
  conversation_id: ConversationId;
  type: "unsubscribe";
} | {
  backfill?: boolean | null;
  context?: NewContext[] | null;
  conversation_id: ConversationId;
  idempotency_key?: string | null;
  images?: string[] | null;
  replaces?: MessageId | null;
  text?: string | null;
  type: "send";
  when_busy?: WhenBusy | null;
} | {
  conversation_id: ConversationId;
  turn?: TurnId | null;
  type: "cancel";
} | {
  answer?: unknown;
  decision?: Choice | null;
  id: PendingId;
  type: "answer";
} | {
  type: "inbox";
} | {
  type: "activity";
};

/** What the server sends besides the conversations' events. */
export type SocketReply = {
  ref: unknown;
  turn?: TurnId | null;
  type: "ok";
} | {
  error: ApiError;
  ref: unknown;
  type: "error";
} | {
  type: "heartbeat";
} | {
  pending: Card[];
  type: "inbox";
} | {
  type: "activity";
};

/** The usage of one turn, or the sum for one person, model and day. */
export type Spending = {
  /** The cost at today's prices. Null if the model has no price. */
  cost?: number | null;
  /** In UTC. */
  day: string;
  /** How many of the input and output tokens are estimates, because the provider reported no count. */
  estimated_tokens: number;
  input_tokens: number;
  model: string;
  output_tokens: number;
  provider: string;
  turns: number;
  user: UserId;
};

/** How far a message has got. */
export type Status = "queued" | "streaming" | "done" | "failed" | "cancelled" | "interrupted";

/** How the approval or question of a step was settled, and by whom. */
export type StepDecision = {
  by?: UserId | null;
  /** That person's name at the time. */
  by_name?: string | null;
  grant?: GrantId | null;
  outcome: Settlement;
  /** The pattern of the operator's rule that decided. */
  rule?: string | null;
};

/** A tool call, with the decision on it and its result. */
export type StepView = ToolStep & {
  decision?: StepDecision | null;
  /** Whether the middle of `result` is left out. The step's own route gives all of it. */
  result_cut?: boolean;
};

/** A conversation without its messages. */
export type Summary = {
  about?: MessageId | null;
  /** Milliseconds since 1970, as are all times. */
  created_at: number;
  id: ConversationId;
  instructions?: string | null;
  key?: string | null;
  model: string;
  owner: UserId;
  parent?: ConversationId | null;
  provider: string;
  thinking: Thinking;
  /** Empty until the first message or a rename. */
  title: string;
  updated_at: number;
};

export type Texts = {
  /** More will follow each text. */
  growing?: boolean;
  texts: string[];
};

/** How a model's reasoning reaches the caller. */
export type Thinking = "omit" | "inline";

export type ThreadList = {
  threads: ListedConversation[];
};

/** Identifies a token. Unlike the token itself, it is not secret. */
export type TokenId = string;

/** What a token is for, which decides how long it lasts. */
export type TokenKind = "program" | "browser" | "invitation" | "recovery" | "server";

export type TokenList = {
  tokens: TokenView[];
};

export type TokenView = {
  created_at: number;
  id: TokenId;
  kind: TokenKind;
  name: string;
};

/** How far a step has got. */
export type ToolStatus = "running" | "completed" | "failed" | "stopped";

/** One use of a tool, as a protocol reports it. */
export type ToolStep = {
  /** All of the step's arguments, if the agent reported them. */
  arguments?: unknown;
  /** Later reports on the same step have the same id. */
  id: string;
  name: string;
  /** The start of the step's command or arguments. */
  preview: string;
  /** The step's output or its error, if the agent reported one. */
  result?: string | null;
  status: ToolStatus;
};

/** Why a turn failed. The message is fit to show: it holds no secret. */
export type TurnError = {
  kind: TurnErrorKind;
  message: string;
};

/** The cause of a failed turn, for clients to act on. */
export type TurnErrorKind = "auth" | "quota" | "rate_limit" | "context_overflow" | "bad_request" | "not_found" | "content_filter" | "upstream" | "network" | "protocol" | "policy" | "internal";

/** Identifies a user message together with its answer. */
export type TurnId = string;

/** Token counts as the provider reported them. An absent count is unknown, not zero. */
export type Usage = {
  cached_tokens?: number | null;
  /** Includes the cached tokens. */
  input_tokens?: number | null;
  output_tokens?: number | null;
};

/** A usage report. */
export type UsageList = {
  usage: UsageRow[];
};

/** What one person used of one model on one day. */
export type UsageRow = Spending & {
  /** The name of `user`, even if they have been removed. */
  user_name: string;
};

/** Identifies a user. It is made from their name when they are added, and never changes. */
export type UserId = string;

/** A person's role on the whole server. */
export type UserRole = "admin" | "member";

/** What becomes of a message that is sent while a turn is running. */
export type WhenBusy = "queue" | "interrupt" | "reject";

export type WhichTurn = {
  turn?: TurnId | null;
};
