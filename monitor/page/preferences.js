// Form values that survive a reload. They are this browser's choices, never the state of an experiment.

/** Return the object stored under `key`, or an empty one. */
export function loadPreferences(key) {
  try {
    return { ...JSON.parse(localStorage.getItem(key)) };
  } catch {
    return {};
  }
}

/** Merge `values` into the object stored under `key`. */
export function savePreferences(key, values) {
  try {
    localStorage.setItem(key, JSON.stringify({ ...loadPreferences(key), ...values }));
  } catch {
    // The browser may deny storage. The form then starts from its defaults.
  }
}

/** Restore the fields of `form` called `names`, and store each when it changes. */
export function persistFields(form, names) {
  const stored = loadPreferences(form.id);
  for (const field of names.map((name) => form.elements[name])) {
    const property = field.type === "checkbox" ? "checked" : "value";
    if (field.name in stored) field[property] = stored[field.name];
    field.addEventListener("input", () => savePreferences(form.id, { [field.name]: field[property] }));
  }
}
