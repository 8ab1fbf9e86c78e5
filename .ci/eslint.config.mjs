import { createRequire } from "node:module";

// There is no node_modules here, so the recommended rules come from beside ESLint itself.
const { recommended } = createRequire(process.argv[1])("@eslint/js").configs;

export default [
  recommended,
  // TypeScript knows the browser's globals, and checks them.
  { files: ["**/*.js"], languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } },
];
