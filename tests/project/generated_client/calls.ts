// Calls that the service accepts. They must compile against the types that
// openapi-typescript makes of its OpenAPI document.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

const client = createClient<paths>();
const path = { name: "conv1" };

await client.PUT("/v1/tensors/{name}", {
  params: { path },
  body: { dtype: "float32", shape: [2, 2], fill: 0 },
});
await client.PUT("/v1/tensors/{name}", {
  params: { path, query: { ttl: 60 } },
  body: { dtype: "int8", shape: [2], fill: "NaN", quantization: { scale: 0.5 } },
});
await client.PUT("/v1/tensors/{name}", { params: { path }, body: { parent: "a", shape: [1] } });
await client.POST("/v1/tensors/{name}/at", { params: { path }, body: { index: [[0, 0]] } });
await client.POST("/v1/tensors/{name}/at", { params: { path }, body: { h: [0], w: 1, c: [2] } });
await client.PUT("/v1/tensors/{name}/at", {
  params: { path, query: { index: "0,0", if_version: 1 } },
  body: { value: [1, "Infinity"] },
});
await client.POST("/v1/tensors/{name}/gather", { params: { path }, body: [5, 17] });
await client.POST("/v1/tensors/{name}/gather", {
  params: { path, query: { axes: "hw", interpolate: "linear" } },
  body: [[3.5, 4]],
});
await client.POST("/v1/tensors/{name}/scatter", {
  params: { path },
  body: { index: [0], values: [[1, 2]] },
});
await client.POST("/v1/compare", { params: { query: { prefix: "a/", with: "b/" } } });
await client.DELETE("/v1/tensors/{name}", { params: { path } });

const page = await client.GET("/v1/tensors", { params: { query: { order: "loaded" } } });
export const shape: number[] | undefined = page.data?.tensors[0].shape;
export const code: string | undefined = page.error?.code;

// @ts-expect-error: a registration needs a shape
await client.PUT("/v1/tensors/{name}", { params: { path }, body: { dtype: "float32" } });
