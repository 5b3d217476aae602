// Inside Airflow the page follows Airflow's theme, and by itself the system's.
const host = window.parent === window ? null : window.parent.document.documentElement;
function followTheme() {
  const dark = host ? host.classList.contains("dark") : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.classList.toggle("dark", dark);
}
followTheme();
if (host) new MutationObserver(followTheme).observe(host, { attributeFilter: ["class"] });

// Airflow's frame may open no window, so a link to another site is followed from Airflow's own page.
addEventListener("click", (event) => {
  const link = event.target.closest("a[target=_blank]");
  if (!(host && link)) return;
  event.preventDefault();
  Object.assign(host.ownerDocument.createElement("a"), { href: link.href, target: link.target, rel: link.rel }).click();
});

function filter(text) {
  const words = text.toLowerCase().split(/\s+/);
  for (const item of document.querySelectorAll("[data-find]")) {
    item.hidden = !words.every((word) => item.dataset.find.toLowerCase().includes(word));
  }
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-find]:not([hidden])");
  }
  const none = document.getElementById("no-match");
  if (none) none.hidden = Boolean(document.querySelector("tr[data-find]:not([hidden])"));
}

addEventListener("DOMContentLoaded", () => {
  for (const time of document.querySelectorAll("time")) time.title = new Date(time.dateTime).toLocaleString();
  for (const box of document.querySelectorAll(".box.chosen")) {
    const pictures = box.closest(".pictures"), own = box.getBoundingClientRect(), room = pictures.getBoundingClientRect();
    pictures.scrollBy(own.left - room.left - (room.width - own.width) / 2, own.top - room.top - (room.height - own.height) / 2);
  }
  const input = document.getElementById("filter");
  if (!input) return;
  // The text is kept in the browser's history, so that Back brings it back together with its effect.
  input.value = history.state?.filter ?? "";
  if (input.value) filter(input.value);
  input.addEventListener("input", () => {
    filter(input.value);
    history.replaceState({ filter: input.value }, "");
  });
});
