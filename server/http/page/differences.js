// The keys in which jobs' specs differ.

// Yields [dotted key, text] for each key that is set. A list of numbers or words is one value.
function* valuesOf(node, key) {
  if (Array.isArray(node)) {
    if (node.some((entry) => typeof entry !== "object")) yield [key, JSON.stringify(node)];
    else for (const [i, entry] of node.entries()) yield* valuesOf(entry, `${key}[${i}]`);
  } else if (typeof node === "object" && node !== null) {
    for (const [name, child] of Object.entries(node)) {
      yield* valuesOf(child, key ? `${key}.${name}` : name);
    }
  } else if (node !== "") {
    yield [key, String(node)];
  }
}

// Returns [key, a text for each spec] in the order of the keys. Names and tags only label jobs.
export function differences(specs) {
  const all = specs.map((spec) => new Map(valuesOf({ ...spec, name: "", tags: [] }, "")));
  return [...new Set(all.flatMap((values) => [...values.keys()]))]
    .sort()
    .map((key) => [key, all.map((values) => values.get(key) ?? "–")])
    .filter(([, texts]) => new Set(texts).size > 1);
}
