// What shows while nothing is open. An empty service offers a first tensor.
import { savedToken } from "../../common/token.js";
import { tensorPath, upload } from "../data/api.js";
import { catalog } from "../data/catalog.js";
import { status } from "../data/status.js";
import { $, say } from "../dom.js";
import { open } from "../state.js";

const SAMPLE = "static/common/conv1.npy";
const service = new URL(".", location).href;

export function drawWelcome() {
  const isEmpty = catalog.complete && !catalog.tensors.size;
  $("#how-to-choose").hidden = isEmpty;
  $("#nothing-loaded").hidden = !isEmpty;
  $("#how-to-drop").hidden = !status.mayWrite;
  $("#first-steps").hidden = !isEmpty || !status.mayWrite;
  say($("#curl-lines"), curlLines());
  say($("#python-lines"), pythonLines());
}

function curlLines() {
  const curl = savedToken() ? 'curl -H "Authorization: Bearer $TENSORSIDE_TOKEN"' : "curl";
  return [
    `curl -O '${service}${SAMPLE}'`,
    `${curl} -T conv1.npy '${service}v1/tensors/conv1/data?layout=NHWC'`,
    `${curl} '${service}v1/tensors/conv1/at?n=0&h=3&w=4&c=5'`,
  ].join("\n");
}

function pythonLines() {
  const token = savedToken() ? "  # takes the token from TENSORSIDE_TOKEN" : "";
  return [
    "import numpy as np",
    "from tensorside_client import Client",
    "",
    `client = Client("${service.slice(0, -1)}")${token}`,
    'frame = client.load("frame", np.random.rand(1, 3, 32, 32), layout="NCHW")',
    "print(frame.at(h=3, w=4, c=2))",
  ].join("\n");
}

$("#load-sample").onclick = async () => {
  try {
    const body = await (await fetch(SAMPLE)).blob();
    const headers = { "If-None-Match": "*" };
    await upload("PUT", tensorPath("conv1", "/data"), { layout: "NHWC" }, { body, headers });
    open({ name: "conv1", at: "0,3,4,5" });
  } catch ({ message }) {
    say($("#welcome .problem"), message);
  }
};

for (const button of document.querySelectorAll("#welcome .copy")) {
  button.onclick = () => {
    getSelection().selectAllChildren($("pre", button.closest("figure")));
    document.execCommand("copy"); // navigator.clipboard exists only under HTTPS and on localhost
  };
}
