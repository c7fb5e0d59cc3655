// Each browser tab gets a conversation of its own, and finds it again after a reload.

import { Client, newKey } from "../../web/client.js";

sessionStorage.token ??= prompt("Your greenroom token");
sessionStorage.tab ??= newKey();

const client = new Client({ url: sessionStorage.server ?? "http://127.0.0.1:7420", token: sessionStorage.token });
const { id } = await client.open({ key: sessionStorage.tab });

const [form] = document.forms;
const [transcript] = document.getElementsByTagName("pre");
client.follow(id, {
  onChange({ turns }) {
    transcript.textContent = turns
      .map(({ userMessage, answer }) => `> ${userMessage.text}\n${answer?.text}\n`)
      .join("\n");
  },
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await client.send(id, { text: form.text.value });
  form.reset();
});
