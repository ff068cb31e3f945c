// What surrounds every view: the navigation, sharing, progress and messages.
import { button, field, fill, h, input } from "../dom";
import { textOnScreen } from "../drafts";
import { stop } from "../engine";
import { count, sentence } from "../format";
import { go } from "../history";
import icon from "../icon.svg";
import { lessonToShare, shareLink } from "../links";
import { state, update, VIEWS, watch } from "../store";
import { attempt } from "../tasks";

/** Mail and chat programs cut links at about the first length; Chromium refuses the second. */
const LINK_LENGTH = { safe: 8000, max: 2_000_000 };

async function adviceOn(link: string): Promise<string> {
  const size = `${count(link.length)} characters`;
  const instead = "Download the scenario and send the file instead.";
  if (link.length > LINK_LENGTH.max)
    return `The link would have ${size}: too long to open. ${instead}`;
  const copied = await navigator.clipboard?.writeText(link).then(
    () => true,
    () => false,
  );
  const lead = copied ? "Copied." : "Copy it from here.";
  return link.length > LINK_LENGTH.safe
    ? `${lead} It has ${size}, too long for most mail and chat programs. ${instead}`
    : `${lead} The link holds everything; nothing is uploaded.`;
}

function sharing(): HTMLElement[] {
  const address = input({ readonly: true });
  const advice = h("p", { role: "status" });
  const withWork = input({ type: "checkbox" });
  const choice = h(
    "div",
    { class: "stack tight" },
    h("p", {}, "The link opens the lesson unsolved, at its prediction, unless you add your work."),
    h("label", { class: "check" }, withWork, "Add my prediction and my changes"),
  );
  const dialog: HTMLDialogElement = h(
    "dialog",
    { class: "card", "aria-label": "Share" },
    h("h2", {}, "Share"),
    choice,
    field("Link", address),
    advice,
    button("Close", () => dialog.close()),
  );
  const share = async () => {
    const { fault } = await textOnScreen();
    const lesson = await lessonToShare();
    choice.hidden = !lesson;
    const link = await shareLink(withWork.checked ? null : lesson);
    address.value = link.length > LINK_LENGTH.max ? "" : link;
    advice.textContent = "";
    if (!dialog.open) dialog.showModal();
    address.select();
    const older = "The text that you typed has an error, so the link has the last good run. ";
    const lacksTyping = fault !== null && (withWork.checked || !lesson);
    advice.textContent = (lacksTyping ? older : "") + (await adviceOn(link));
  };
  const makeLink = () => attempt("No link was made.", share);
  withWork.addEventListener("change", makeLink);
  dialog.addEventListener("close", () => {
    withWork.checked = false;
  });
  return [button("Share", makeLink, { class: "share" }), dialog];
}

export function header(): HTMLElement {
  const tabs = VIEWS.map((view) => {
    const tab = button(sentence(view), () => go(view));
    watch(["view"], () => tab.setAttribute("aria-current", view === state.view ? "page" : "false"));
    return tab;
  });
  const name = h("span", {}, h("strong", {}, "Rota"), " playground");
  const brand = h("div", { class: "brand" }, h("img", { src: icon, alt: "" }), name);
  return h("header", {}, brand, h("nav", { "aria-label": "Views" }, ...tabs), ...sharing());
}

function progress(): HTMLElement {
  const label = h("span");
  const bar = h("progress", { "aria-label": "Progress" });
  const halt = () => {
    stop();
    update({ notice: { kind: "info", text: "Stopped. The last finished run is still shown." } });
  };
  const element = h("div", { class: "message busy" }, label, bar, button("Stop", halt));
  watch(["busy"], () => {
    element.hidden = !state.busy;
    label.textContent = `${state.busy?.label}…`;
    if (state.busy?.fraction) bar.value = state.busy.fraction;
    else bar.removeAttribute("value");
  });
  return element;
}

function notices(kind: "error" | "info"): HTMLElement {
  const region = h("div", { role: kind === "error" ? "alert" : "status", id: kind });
  watch(["notice"], () => {
    const { notice } = state;
    if (notice?.kind !== kind) return fill(region);
    const details = (notice.details ?? []).map((line) => h("p", {}, line.slice(0, 2000)));
    const text = h("div", {}, h("strong", {}, notice.text), ...details);
    const dismiss = button("Dismiss", () => update({ notice: null }));
    fill(region, h("div", { class: `message ${kind}` }, text, dismiss));
  });
  return region;
}

function storageWarning(): HTMLElement {
  const region = h("div", { role: "status", id: "unsaved" });
  watch(["storageFault"], () => {
    if (!state.storageFault) return fill(region);
    const text = h(
      "div",
      {},
      h("strong", {}, "Your work is not being saved."),
      h(
        "p",
        {},
        `This browser's storage ${state.storageFault}. Use Download scenario before you reload or close the tab.`,
      ),
    );
    fill(
      region,
      h(
        "div",
        { class: "message error" },
        text,
        button("Dismiss", () => fill(region)),
      ),
    );
  });
  return region;
}

export function messages(): HTMLElement {
  return h(
    "div",
    { class: "messages" },
    notices("error"),
    notices("info"),
    storageWarning(),
    progress(),
  );
}
