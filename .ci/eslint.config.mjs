import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["examples/**/*.js", "gateway/console/**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["examples/browser.js"], languageOptions: { sourceType: "script" } },
  { files: ["sdk/src/*.js"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["sdk/test/*.js"], languageOptions: { globals: globals.nodeBuiltin } },
];
