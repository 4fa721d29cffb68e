export { forModel, isFinal } from "./action.js";
export type { Action, Json, ModelView, Status, ToolDefinitions, ToolFormat } from "./action.js";
export { Checkrein } from "./client.js";
export type { CheckreinOptions, RunOptions, WaitOptions } from "./client.js";
export { CheckreinError, Refused } from "./errors.js";
export { currentRun } from "./run.js";
export type { ProposeOptions, Run } from "./run.js";
export { verifyWebhook, WebhookError } from "./webhooks.js";
export type { Notice, WebhookHeaders, WebhookOptions } from "./webhooks.js";
