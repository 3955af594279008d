// @ts-check
// Search hides the rows that lack one of its words. The page is complete without it.
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));

const sections = [...document.querySelectorAll("section")].map((section) => {
  const total = /** @type {HTMLElement} */ (section.querySelector(".total"));
  const rows = [...section.querySelectorAll("li")].map((element) => ({
    element,
    text: (element.textContent ?? "").toLowerCase(),
  }));
  return { total, label: total.textContent, rows };
});

search.hidden = false;
search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const { total, label, rows } of sections) {
    for (const { element, text } of rows) {
      element.hidden = !words.every((word) => text.includes(word));
    }
    const shown = rows.filter(({ element }) => !element.hidden).length;
    total.textContent = words.length > 0 ? `${shown} of ${label}` : label;
  }
});
