// JSON.parse rounds integers beyond 2^53, and JSON.stringify writes -0.0 as 0. These do neither.
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[^\s"[\]{},:]+|[[\]{},:]/g;
const LONG_INTEGER = /^-?\d{16,}$/;
const COLUMNS = 100;

/** As JSON.parse, but an integer that a Number might round is given as a string of its digits. */
export function parseExact(text) {
  return JSON.parse(
    text.replace(TOKENS, (token) => (LONG_INTEGER.test(token) ? `"${token}"` : token)),
  );
}

/** Indents JSON without respelling a number. A list of plain values fills its lines. */
export function indented(text) {
  const tokens = text.match(TOKENS) ?? [];
  const inline = []; // for each open bracket
  let column = 0;
  const newLine = () => `\n${"  ".repeat(inline.length)}`;
  const lineBreak = (otherwise) => (inline.at(-1) ? otherwise : newLine());
  const spaced = (token, next = "") => {
    if (token === "[" || token === "{") {
      inline.push(token === "[" && !["[", "{"].includes(next));
      return token + lineBreak("");
    }
    if (token === "]" || token === "}") return inline.pop() ? token : lineBreak("") + token;
    if (token === ",") return token + lineBreak(column + next.length > COLUMNS ? newLine() : " ");
    return token === ":" ? ": " : token;
  };
  const pieces = tokens.map((token, at) => {
    const piece = spaced(token, tokens[at + 1]);
    const lineStart = piece.lastIndexOf("\n") + 1;
    column = (lineStart ? 0 : column) + piece.length - lineStart;
    return piece;
  });
  return pieces.join("");
}
