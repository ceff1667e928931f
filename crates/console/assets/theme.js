// Runs before the first paint, so that a chosen theme never flashes.
document.documentElement.classList.add("has-script");
try {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
} catch {
  // Storage is denied, so the system's theme applies.
}
