// The link that `tensorside serve` prints ends in #token=…, which a browser never sends.
const TOKEN_KEY = "tensorside-token";
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) {
  sessionStorage.setItem(TOKEN_KEY, linked);
  history.replaceState(null, "", location.pathname);
}

const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null,
  onComplete() {
    const token = sessionStorage.getItem(TOKEN_KEY);
    if (token) ui.preauthorizeApiKey("token", token);
  },
});
