// Does to each tool what the TypeScript SDK's client does to a listing, and prints an error or null.
const { ListToolsResultSchema } = require("@modelcontextprotocol/sdk/types.js");
const { AjvJsonSchemaValidator } = require("@modelcontextprotocol/sdk/validation/ajv");

const validators = new AjvJsonSchemaValidator();
const verdicts = {};
for (const [key, tool] of Object.entries(JSON.parse(require("fs").readFileSync(0, "utf8")))) {
  try {
    ListToolsResultSchema.parse({ tools: [tool] });
    const validate = tool.outputSchema && validators.getValidator(tool.outputSchema);
    verdicts[key] = validate && tool.sample ? (validate(tool.sample).errorMessage ?? null) : null;
  } catch (error) {
    verdicts[key] = String(error);
  }
}
console.log(JSON.stringify(verdicts));
