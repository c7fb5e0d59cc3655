// The state of one conversation that is on the screen, and the actions on it. It has no view of its own.

/** @import { Envelope, ListedConversation, MemberView, ThreadList } from "#api" */
/** @import { Conversation } from "../client.js" */
/** @import { Draft } from "./drafts.js" */
/** @import { DraftFile } from "./files.js" */

import { conversationLink, navigate } from "../app/route.js";
import { client, isAgent, on, state } from "../app/state.js";
import { announce, toast } from "../ui/toasts.js";
import { redraw } from "../view/draw.js";
import { draftOf, updateDraft } from "./drafts.js";
import { storeFile } from "./files.js";
import { queueMessage } from "./outbox.js";
import { ScrollFollower } from "./scroll-follower.js";

/** What a screen reader hears when a turn ends, by the type of event. @type {Record<string, string | undefined>} */
const ENDINGS = { done: "The answer is complete", failed: "The answer failed", cancelled: "The answer was stopped" };

export class Chat {
  /** Absent until the first message has created the conversation. @type {string | undefined} */
  id;
  /** Absent until the first snapshot. @type {Conversation | undefined} */
  conversation;
  /** @type {MemberView[]} */
  members = [];
  /** @type {ListedConversation[]} */
  threads = [];
  /** Whether the conversation was deleted or unshared, or never existed. */
  isGone = false;
  scroll = new ScrollFollower();
  /** Settles when the chosen files have been read. Absent if none is being read. @type {Promise<unknown> | undefined} */
  readingFiles;
  #options;

  /**
   * @param {object} options
   * @param {AbortSignal} options.signal Stops following the conversation.
   * @param {(event: Envelope) => void} options.onEvent
   * @param {string} [options.key] A unique name for the conversation that the first message creates, so that a retry
   *   creates no second one.
   * @param {boolean} [options.isThread]
   */
  constructor(options) {
    this.#options = options;
    this.isThread = options.isThread ?? false;
    // The owner may have changed this person's role.
    on("activity", () => this.conversation && !this.isOwner && this.#loadMembers(), options.signal);
  }

  get isOwner() {
    return this.conversation?.owner === state.me.id;
  }

  get mayWrite() {
    return this.members.find(({ user }) => user === state.me.id)?.role !== "viewer";
  }

  get runningTurn() {
    return this.conversation?.turns.findLast(({ answer }) => answer?.status === "streaming");
  }

  /** Whether a new branch needs a *backfill*: a transcript of the earlier turns, for the new session that an agent starts. */
  get needsBackfill() {
    return isAgent(this.conversation?.provider ?? "");
  }

  get draft() {
    return draftOf(this.id);
  }

  /** @param {string} id */
  follow(id) {
    this.id = id;
    const unfollow = client.follow(id, {
      onChange: (conversation, event) => {
        this.conversation = conversation;
        if (event.type === "snapshot" || event.type === "updated") this.#loadMembers();
        const ending = ENDINGS[event.type];
        if (ending) announce(ending);
        this.#options.onEvent(event);
        redraw();
      },
      onGone: () => {
        this.isGone = true;
        redraw();
      },
    });
    this.#options.signal.addEventListener("abort", unfollow);
  }

  /** Makes a request under this conversation's path. @param {string} method @param {string} path @param {object} [body] */
  request(method, path, body) {
    return client.request(method, `conversations/${this.id}${path}`, body);
  }

  /** Hands a message to the outbox. The first one also creates the conversation. @param {Draft} message */
  send(message) {
    const { key = "" } = this.#options;
    queueMessage(this.id ? { id: this.id } : { key, choice: state.providers?.default ?? undefined }, message);
    this.scroll.followEnd();
  }

  /** Stops the running turn. */
  async stop() {
    if (this.id) await client.cancel(this.id, this.runningTurn?.id);
  }

  /** Copies the conversation, and opens the copy. @param {string} [message] The last message to copy. Default: all. */
  async fork(message) {
    const { id } = await this.request("POST", "/fork", { message, backfill: this.needsBackfill });
    navigate(conversationLink(id));
  }

  /** @param {DraftFile} file */
  addToDraft(file) {
    updateDraft(this.id, { files: [...this.draft.files, file] });
  }

  /** Reads files into the draft, one after another so that they keep their order. @param {File[]} files */
  attach(files) {
    for (const file of files) {
      const reading = Promise.resolve(this.readingFiles)
        .then(async () => this.addToDraft(await storeFile(file)))
        .catch((error) => toast(error.message))
        .finally(() => {
          if (this.readingFiles === reading) this.readingFiles = undefined;
        });
      this.readingFiles = reading;
    }
  }

  /** Loads the threads, except those in which nothing was sent or typed. */
  async loadThreads() {
    /** @type {ThreadList} */
    const { threads } = await this.request("GET", "/threads").catch(() => ({ threads: this.threads }));
    this.threads = threads.filter((thread) => thread.title || draftOf(thread.id).text);
    redraw();
  }

  /** Loads the agent's session, which no event carries. */
  async loadAgentSession() {
    const page = await this.request("GET", "").catch(() => undefined);
    if (page && this.conversation) this.conversation.agent_session = page.agent_session;
    redraw();
  }

  async #loadMembers() {
    if (this.isGone) return;
    const list = await this.request("GET", "/members").catch(() => undefined);
    if (list) this.members = list.members;
    redraw();
  }
}
