// Light or dark: the reader's last choice, else the system's. This runs before the page is drawn.

(() => {
  const [root, system] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const apply = (theme) => {
    root.dataset.theme = theme ?? (system.matches ? "dark" : "light");
    dispatchEvent(new Event("themed"));
  };
  // A page in a sandboxed frame may not store anything.
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  const follow = () => apply(stored((store) => store.getItem("nsysan-theme")));
  follow();
  system.addEventListener("change", follow);
  addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    const theme = root.dataset.theme === "dark" ? "light" : "dark";
    stored((store) => store.setItem("nsysan-theme", theme));
    apply(theme);
  });
})();
