/** The verdict on a customer's message. Unless it is `pass`, show `text` and do not ask the model. */
export type MessageCheck =
  | { verdict: "pass"; intent?: string; text?: undefined; reason?: undefined }
  | { verdict: "handoff" | "block"; intent?: string; text: string; reason: string };

/** The verdict on an agent's reply. Whatever it is, show the customer `text` and not the reply. */
export interface ReplyCheck {
  verdict: "send" | "rewrite" | "block";
  text: string;
  /** The check that it failed, if it was blocked or a price was replaced. */
  reason?: string;
}

/** A thread that is with a person. */
export interface Handoff {
  /** The run in which it began. */
  run: string;
  thread: string;
  subject: string | null;
  /** An intent, `human_only` or `requested`. */
  reason: string;
  since: string;
  /** What the customer wrote, if a message led to it. */
  message: string | null;
}
