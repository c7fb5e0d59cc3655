// Writes `api.d.ts`, the API's types, from the OpenAPI document that the server serves.
//
//   node types/generate.js           rewrites the file
//   node types/generate.js --check   fails if the file is out of date
//
// It starts the debug binary, or the one that GREENROOM names.

import { readFileSync, writeFileSync } from "node:fs";
import { Greenroom } from "../tests/web/servers.js";

const OUTPUT = new URL("api.d.ts", import.meta.url);
const HEADER = "// Generated from /api/openapi.json by `npm run types`. Do not edit.\n";
const PRIMITIVES = { string: "string", integer: "number", number: "number", boolean: "boolean", null: "null" };
/** Keywords that would change a type, but that the server's schemas do not use. Meeting one is an error. */
const UNSUPPORTED = ["not", "if", "prefixItems", "patternProperties"];

/** Translates a JSON Schema into a TypeScript type. `indent` is that of the line on which the type starts. */
function typeOf(schema, indent) {
  const unsupported = UNSUPPORTED.find((keyword) => schema[keyword]);
  if (unsupported) throw new Error(`types/generate.js cannot translate the keyword "${unsupported}" yet`);
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.allOf) return schema.allOf.map((member) => operand(member, indent)).join(" & ");
  const alternatives = schema.oneOf ?? schema.anyOf;
  if (alternatives) return alternatives.map((member) => typeOf(member, indent)).join(" | ");
  if (Array.isArray(schema.type)) return schema.type.map((type) => typeOf({ ...schema, type }, indent)).join(" | ");
  if (schema.type === "array") return `${operand(schema.items ?? {}, indent)}[]`;
  if (schema.type === "object") return objectType(schema, indent);
  return PRIMITIVES[schema.type] ?? "unknown";
}

/** Like `typeOf`, but with the parentheses that a compound type needs beside `&` or before `[]`. */
function operand(schema, indent) {
  const isCompound = schema.enum || schema.allOf || schema.oneOf || schema.anyOf || Array.isArray(schema.type);
  return isCompound ? `(${typeOf(schema, indent)})` : typeOf(schema, indent);
}

/** Translates an object's schema: into its fields if it names any, and otherwise into a map. */
function objectType({ properties, required = [], additionalProperties }, indent) {
  if (!properties) return `Record<string, ${typeOf(additionalProperties || {}, indent)}>`;
  const inner = `${indent}  `;
  const fields = Object.entries(properties).map(([name, schema]) => {
    const key = /^\w+$/.test(name) ? name : JSON.stringify(name);
    const optional = required.includes(name) ? "" : "?";
    return `${docComment(schema, inner)}${inner}${key}${optional}: ${typeOf(schema, inner)};\n`;
  });
  return `{\n${fields.join("")}${indent}}`;
}

/** Turns a schema's description, if it has one, into a line of comment. */
function docComment({ description }, indent) {
  if (!description) return "";
  return `${indent}/** ${description.replace(/\s+/g, " ").replaceAll("*/", "*\\/")} */\n`;
}

const server = await new Greenroom().start("");
const document = await server.api("GET", "openapi.json").finally(() => server.stop());
const declarations = Object.entries(document.components.schemas).map(
  ([name, schema]) => `${docComment(schema, "")}export type ${name} = ${typeOf(schema, "")};\n`,
);
const text = [HEADER, ...declarations].join("\n");

if (!process.argv.includes("--check")) {
  writeFileSync(OUTPUT, text);
} else if (readFileSync(OUTPUT, "utf8") !== text) {
  console.error("types/api.d.ts does not match the server's OpenAPI document. Run `npm run types`, and commit it.");
  process.exitCode = 1;
}
