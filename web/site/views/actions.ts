// The "Hands on" panel: acts on the selected job, or adds one, as a chosen user at the playhead.
import type { Verb } from "../api";
import { button, card, field, form, h, input, reveal, singleClicks } from "../dom";
import { duration, jobTitle, sentence } from "../format";
import { ACTIONS } from "../glossary";
import { seek } from "../playhead";
import { edit } from "../scenario";
import { selectedJob, state, update, watch } from "../store";
import { attempt } from "../tasks";
import { help } from "../terms";
import { forPage } from "../wording";
import { people } from "./people";

type ShowOutcome = (text: string, refused: boolean) => void;

const VERBS: Verb[] = ["cancel", "hold", "release", "requeue", "promote"];

const JOB_FIELDS = [
  { key: "name", label: "Name", value: "mine" },
  { key: "gpus", label: "GPUs", value: "1" },
  { key: "vram", label: "GPU memory", placeholder: "any" },
  { key: "cpus", label: "CPUs", placeholder: "default" },
  { key: "time", label: "Time limit", value: "1h", placeholder: "none" },
  { key: "runs", label: "Really runs", value: "30m" },
  { key: "account", label: "Account", placeholder: "default" },
  { key: "count", label: "Copies", placeholder: "1" },
];

async function act(verb: Verb, user: string, holdFor: string, show: ShowOutcome): Promise<void> {
  const job = selectedJob();
  if (!job) return;
  const at = state.time;
  seek(at);
  await edit({
    kind: "action",
    at,
    user,
    do: verb,
    job: job.handle,
    for: verb === "hold" ? holdFor : "",
  });
  const refusal = state.overview?.actions.at(-1)?.refusal;
  if (refusal) show(`Refused, so nothing changes: ${refusal}`, true);
  else show(`${user} ${verb}s ${jobTitle(job)} at ${duration(at)}.`, false);
}

/** A second job of one name would also be meant by the actions and dependencies that name it. */
function unusedName(wanted: string): string {
  const others = [...state.jobs.values(), ...(state.overview?.refused ?? [])];
  const taken = new Set(others.map(({ name }) => name));
  let name = wanted;
  for (let nth = 2; taken.has(name); nth++) name = `${wanted}-${nth}`;
  return name;
}

async function submit(values: Record<string, string>, show: ShowOutcome): Promise<void> {
  const at = state.time;
  const name = unusedName(values.name ?? "job");
  seek(at);
  await edit({ kind: "job", at, values: { ...values, name } });
  const refusal = state.overview?.refused.find((refusal) => refusal.name === name);
  if (refusal) return show(`Refused: ${refusal.message}`, true);
  const job = state.overview?.timeline.jobs.findLast((job) => job.submit === at);
  update({ selected: job?.id ?? null, why: null });
  show(`${values.user} submits ${job?.name} at ${duration(at)}.`, false);
}

function jobForm(user: () => string, show: ShowOutcome): HTMLElement {
  const fields = JOB_FIELDS.map(({ key, label, value = "", placeholder = "" }) =>
    field(label, input({ name: key, value, placeholder })),
  );
  let adding = false;
  const add = async () => {
    if (adding) return;
    const typed = [...new FormData(element)].map(([key, value]) => [key, String(value).trim()]);
    const values = { ...Object.fromEntries(typed.filter(([, value]) => value)), user: user() };
    adding = true;
    await attempt("The job was not added.", () => submit(values, show));
    adding = false;
  };
  const element = form(
    { class: "row fields" },
    add,
    ...fields,
    h("button", { class: "primary" }, "Submit job"),
  );
  return h("details", {}, h("summary", {}, "Add a job"), element);
}

export function actionsPanel(): HTMLElement {
  const holdFor = input({ placeholder: "until released", size: 11 });
  const subject = h("p", { class: "muted" });
  const outcome = h("p", { role: "status", class: "outcome" });
  const show: ShowOutcome = (text, refused) => {
    outcome.textContent = forPage(text);
    outcome.classList.toggle("bad", refused);
    if (text) reveal(outcome);
  };
  const { actor, newcomer } = people((text) => show(text, false));
  const verbs = VERBS.map((verb) =>
    button(sentence(verb), () =>
      attempt("That was not done.", () => act(verb, actor.value, holdFor.value.trim(), show)),
    ),
  );
  watch(["selected", "time", "overview"], () => {
    const job = selectedJob();
    for (const verb of verbs) verb.disabled = !job;
    const now = duration(state.time);
    subject.textContent = job
      ? `Act on ${jobTitle(job)} at ${now}.`
      : `Choose a job to act on at ${now}, or add one.`;
  });
  watch(["overview"], () => show("", false));
  const row = h(
    "div",
    { class: "row bottom" },
    field("Act as", actor),
    field("Hold for", holdFor),
    h(
      "div",
      { class: "with-help" },
      h("div", { class: "joined" }, ...verbs),
      help("the actions", ACTIONS),
    ),
  );
  const panel = card(
    "Hands on",
    "hands",
    subject,
    row,
    jobForm(() => actor.value, show),
    newcomer,
    outcome,
  );
  return singleClicks(panel);
}
