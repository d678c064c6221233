import { indented } from "../common/exact-json.js";
import { forgetToken, savedToken, saveToken, takeLinkedToken } from "../common/token.js";

/** Swagger UI parses a JSON answer and prints it anew, which would round 64-bit integers. */
const exactAnswers = {
  wrapComponents: {
    responseBody:
      (Original, { React }) =>
      (props) => {
        if (!/json/.test(props.contentType)) return React.createElement(Original, props);
        const options = {
          language: "json",
          canCopy: true,
          downloadable: true,
          fileName: "answer.json",
        };
        const body = React.createElement(
          props.getComponent("HighlightCode", true),
          options,
          indented(props.content),
        );
        return React.createElement(
          "div",
          { className: /problem/.test(props.contentType) ? "" : "numbers" },
          React.createElement("h5", null, "Response body"),
          body,
        );
      },
  },
};

/** Swagger UI refuses 1e-8 as "not a number". As text it reaches the service, which checks it. */
const exponents = {
  statePlugins: {
    spec: {
      wrapActions: {
        updateJsonSpec: (original) => (spec) => {
          const operations = Object.values(spec.paths).flatMap(Object.values);
          for (const { schema } of operations.flatMap((operation) => operation.parameters ?? [])) {
            if (schema.type === "number")
              Object.assign(schema, { type: "string", format: "number" });
          }
          return original(spec);
        },
      },
    },
  },
};

/** What the Authorize dialog is told holds after a reload, and in the viewer. */
const sharedToken = {
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (original) => (schemes) => {
          if (schemes.token?.value) saveToken(schemes.token.value);
          return original(schemes);
        },
        logout: (original) => (names) => {
          forgetToken();
          return original(names);
        },
      },
    },
  },
};

function authorize() {
  if (savedToken()) ui.preauthorizeApiKey("token", savedToken());
}

// Swagger UI opens links in a new tab, where the viewer would not have the token.
addEventListener("click", ({ target }) =>
  target.closest(".info .description a")?.removeAttribute("target"),
);

takeLinkedToken();
addEventListener("hashchange", () => {
  takeLinkedToken();
  authorize();
});

const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  plugins: [exactAnswers, exponents, sharedToken],
  deepLinking: true,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null,
  onComplete: authorize,
});
