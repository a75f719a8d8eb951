// The dialogs that deploy, try and delete a component.

import { call, request } from "../../core/api.js";
import { Component, WORD_HELP } from "../../core/names.js";
import { goTo } from "../../core/page.js";
import { ask } from "../../ui/dialog.js";
import { listField, numberField, selectField, textArea, textField } from "../../ui/fields.js";
import { name } from "../../ui/parts.js";

/** @import { Namespace } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */

const EXAMPLE = "export default (input, context) => input.toUpperCase();\n";
const SHOWN_CHARACTERS_MAX = 200;
const TOPIC_HELP = "A name with no tenant is in this namespace.";
/** @type {[value: string, text: string][]} */
const GUARANTEES = [
  ["ATLEAST_ONCE", "At least once"],
  ["EFFECTIVELY_ONCE", "Effectively once"],
  ["ATMOST_ONCE", "At most once"],
];

/** As files, since a form's texts would have their line ends changed. @param {Record<string, string>} parts */
function form(parts) {
  const body = new FormData();
  Object.entries(parts).forEach(([part, text]) => body.append(part, new Blob([text])));
  return { body };
}

/** @param {Namespace} namespace @param {string} topic */
const within = (namespace, topic) => (topic && !topic.includes("/") ? `${namespace.name}/${topic}` : topic);

/** @param {Namespace} namespace */
export function createFunction(namespace) {
  const local = textField("Name", { required: true, help: WORD_HELP });
  const code = textArea("Code", { required: true, value: EXAMPLE, rows: 6 });
  const inputs = listField("Input topics", [], { required: true, help: `One on each line. ${TOPIC_HELP}` });
  const output = textField("Output topic", { help: "For what it returns." });
  const guarantee = selectField("Processing", GUARANTEES);
  const parallelism = numberField("Instances", 1, { max: 64 });
  return ask({
    title: "New function",
    text: "It runs on each new message of its inputs, with your rights.",
    fields: [local, code, inputs, output, guarantee, parallelism],
    verb: "Create",
    async run() {
      const component = new Component("function", namespace, local.read());
      const config = {
        inputs: inputs.read().map((topic) => within(namespace, topic)),
        output: within(namespace, output.read()),
        processingGuarantees: guarantee.read(),
        parallelism: parallelism.read(),
      };
      await call("POST", component.admin, form({ functionConfig: JSON.stringify(config), data: code.read() }));
      goTo(component.link);
      return `Created the function ${component.local}.`;
    },
  });
}

/** @param {Page} page @param {Component} component @param {string} value */
export function editCode(page, component, value) {
  const code = textArea("Code", { required: true, value, rows: 14 });
  return ask({
    title: "Edit the code",
    text: "It starts again with your rights, and keeps its state and its place.",
    fields: [code],
    verb: "Save",
    page,
    run: () => call("PUT", component.admin, form({ data: code.read() })).then(() => "The new code is deployed."),
  });
}

/** @param {Component} component */
export function trigger(component) {
  const payload = textArea("Payload", { isFocused: true });
  const topic = textField("Input topic", { help: `If it has several. ${TOPIC_HELP}` });
  return ask({
    title: "Trigger the function",
    text: "The message is really published to its input, where other subscriptions get it too.",
    fields: [payload, topic],
    verb: "Publish",
    async run() {
      const parts = { data: payload.read(), ...(topic.read() && { topic: within(component.namespace, topic.read()) }) };
      const output = await (await request("POST", `${component.admin}/trigger`, form(parts))).text();
      return output ? `It returned: ${output.slice(0, SHOWN_CHARACTERS_MAX)}` : "The message is published.";
    },
  });
}

/** @param {Component} component */
export const deleteComponent = (component) =>
  ask({
    title: `Delete this ${component.kind}?`,
    text: [
      name(component.local),
      component.kind === "source"
        ? " is deleted. Its slot stays, and holds Postgres’s log until you drop it."
        : " is deleted with any state and, unless its config says otherwise, its subscription and that backlog.",
    ],
    verb: `Delete ${component.kind}`,
    isDangerous: true,
    typeToConfirm: component.local,
    async run() {
      await call("DELETE", component.admin);
      goTo(`${component.namespace.link}/functions`);
      return `Deleted the ${component.kind} ${component.local}.`;
    },
  });
