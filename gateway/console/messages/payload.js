// Turns a payload into text to read: as it is, as indented JSON, or in hexadecimal.

const TEXT_BYTES_SHOWN = 64 << 10;
const HEX_BYTES_SHOWN = 4 << 10;
const PREVIEW_BYTES = 400;
const INDENT_MAX = 24;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/** Null if it is not text. @param {Uint8Array} bytes @param {number} most */
function textOf(bytes, most) {
  const start = bytes.subarray(0, most);
  if (start.some((byte) => byte < 9 || (byte > 13 && byte < 27))) return null;
  try {
    // As a stream, a character that the limit cuts in two is no error.
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(start, { stream: bytes.length > most });
  } catch (error) {
    if (error instanceof TypeError) return null;
    throw error;
  }
}

/** @param {string} text */
function isJson(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch (error) {
    if (error instanceof SyntaxError) return false;
    throw error;
  }
}

/**
 * Works on the tokens, since parsing and printing would round large numbers and drop repeated keys.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, INDENT_MAX))}`;
  const spaced = (json.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token;
  });
  return spaced.join("");
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = bytes.subarray(offset, offset + 16);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${offset.toString(16).padStart(4, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** Its start, for one line. @param {Uint8Array} payload */
export const preview = (payload) => textOf(payload, PREVIEW_BYTES) ?? hex(payload.subarray(0, 48));

/**
 * @param {Uint8Array} payload
 * @returns {{kind: "JSON" | "Text" | "Binary", text: string, shownBytes: number}}
 */
export function presentation(payload) {
  const text = textOf(payload, TEXT_BYTES_SHOWN);
  if (text === null) {
    const start = payload.subarray(0, HEX_BYTES_SHOWN);
    return { kind: "Binary", text: hexDump(start), shownBytes: start.length };
  }
  const shownBytes = Math.min(payload.length, TEXT_BYTES_SHOWN);
  return isJson(text) ? { kind: "JSON", text: indented(text), shownBytes } : { kind: "Text", text, shownBytes };
}
