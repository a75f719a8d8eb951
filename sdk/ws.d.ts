// All that the SDK needs of `ws`, which is what browsers have. The package's own types would bring in Node's.
declare module "ws" {
  export const WebSocket: typeof globalThis.WebSocket;
}
