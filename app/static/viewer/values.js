// An element is a Number, a BigInt, a boolean, or [real, imaginary].

/** An element, from what `parseExact` gives for it. */
export function toValue(spelled) {
  if (Array.isArray(spelled)) return spelled.map(Number);
  if (typeof spelled !== "string") return spelled;
  return /\d/.test(spelled) ? BigInt(spelled) : Number(spelled);
}

/** The elements of a JSON `data` answer, in C order. */
export function toValues({ dtype, values }) {
  const flat = [values].flat(Infinity);
  if (!dtype.startsWith("complex")) return flat.map(toValue);
  return Array.from({ length: flat.length / 2 }, (_, at) =>
    toValue(flat.slice(2 * at, 2 * at + 2)),
  );
}

/** Every digit. */
export function exact(value) {
  if (Array.isArray(value)) return complex(value, exact);
  // Padded with zeros, such a float would look like an integer that it is not.
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER)
    return value.toExponential();
  return Object.is(value, -0) ? "-0" : String(value);
}

/** A few digits. Integers keep all of theirs, and nothing but zero is written as 0. */
export function rounded(value, digits = 4) {
  if (Array.isArray(value)) return complex(value, (part) => rounded(part, digits));
  if (!Number.isFinite(value)) return exact(value);
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e15) return exact(value); // longer integers come as BigInt
  return size < 1e-3 || size >= 10 ** digits
    ? value.toExponential(digits - 2)
    : value.toPrecision(digits);
}

/** The marks of a scale, with as many digits as it takes to tell them apart. */
export function marks(numbers, digits) {
  const texts = numbers.map((number) => rounded(number, digits));
  return new Set(texts).size < new Set(numbers).size && digits < 19
    ? marks(numbers, digits + 1)
    : texts;
}

export const counted = (count) => count.toLocaleString("en");

export const plural = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Only none is 0%, and only all is 100%. */
export function percent(part, whole) {
  const share = (100 * part) / whole;
  if (part > 0 && share < 0.1) return "<0.1%";
  return part < whole && share > 99.9 ? ">99.9%" : `${Number(share.toFixed(1))}%`;
}

/** What a picture draws: the value, or a complex one's magnitude. */
export function drawn(value) {
  if (!Array.isArray(value)) return Number(value);
  return value.some(Number.isNaN) ? NaN : Math.hypot(...value);
}

/** |a − b| as `compare` has it: 0 where non-finite values agree, and infinite where they do not. */
export function absoluteError(a, b) {
  const [ours, theirs] = [a, b].map((side) => (Array.isArray(side) ? side : [side, 0]));
  if ([...ours, ...theirs].some((part) => !Number.isFinite(Number(part)))) {
    const same = ours.every((part, at) => part === theirs[at]);
    return same || [a, b].every((side) => Number.isNaN(drawn(side))) ? 0 : Infinity;
  }
  const [real, imaginary] = ours.map((part, at) => distance(part, theirs[at]));
  return imaginary ? Math.hypot(Number(real), imaginary) : real;
}

function distance(a, b) {
  const wide = [a, b].some((side) => typeof side === "bigint");
  const whole = [a, b].every((side) => Number.isInteger(Number(side)));
  const difference = wide && whole ? BigInt(a) - BigInt(b) : Number(a) - Number(b);
  return difference < 0 ? -difference : difference || 0;
}

function complex([real, imaginary], spell) {
  const tail = spell(imaginary);
  return `${spell(real)}${tail.startsWith("-") ? "" : "+"}${tail}j`;
}
