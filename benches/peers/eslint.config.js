import js from "@eslint/js";

// TypeScript knows Node's globals, and checks them.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
