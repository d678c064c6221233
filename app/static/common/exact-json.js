// JSON.parse rounds integers beyond 2^53, and JSON.stringify writes -0.0 as 0. These do neither.
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[^\s"[\]{},:]+|[[\]{},:]/g;
const LONG_INTEGER = /^-?\d{16,}$/;

/** As JSON.parse, but an integer that a Number might round is given as a string of its digits. */
export function parseExact(text) {
  return JSON.parse(
    text.replace(TOKENS, (token) => (LONG_INTEGER.test(token) ? `"${token}"` : token)),
  );
}

/** Indents JSON without respelling a number. A list of plain values stays on one line. */
export function indented(text) {
  const tokens = text.match(TOKENS) ?? [];
  const inline = []; // for each open bracket
  const lineBreak = (otherwise) => (inline.at(-1) ? otherwise : `\n${"  ".repeat(inline.length)}`);
  const pieces = tokens.map((token, at) => {
    if (token === "[" || token === "{") {
      inline.push(token === "[" && !["[", "{"].includes(tokens[at + 1]));
      return token + lineBreak("");
    }
    if (token === "]" || token === "}") return inline.pop() ? token : lineBreak("") + token;
    if (token === ",") return token + lineBreak(" ");
    return token === ":" ? ": " : token;
  });
  return pieces.join("");
}
