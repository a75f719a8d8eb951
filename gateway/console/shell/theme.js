// Light, dark, or as the system is. The page loads this on its own, so that it holds before the rest has arrived.

const KEY = "geminga.theme";

export const THEMES = { system: "As the system is", light: "Light", dark: "Dark" };

export const chosenTheme = () => localStorage.getItem(KEY) ?? "system";

/** @param {string} theme */
export function chooseTheme(theme) {
  localStorage.setItem(KEY, theme);
  document.documentElement.dataset.theme = theme;
}

document.documentElement.dataset.theme = chosenTheme();
