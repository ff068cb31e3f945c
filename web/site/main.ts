// Assembles the page, and opens what its address names.
import "./styles/base.css";
import "./styles/timeline.css";
import "./styles/stage.css";
import "./styles/pages.css";
import { followComparison } from "./comparison";
import { h } from "./dom";
import { followHistory } from "./history";
import { openLink } from "./links";
import { followPlayhead } from "./playhead";
import { open } from "./scenario";
import { restoreWork, saveWorkOnExit } from "./session";
import { state, VIEWS, watch } from "./store";
import { attempt, showError } from "./tasks";
import { catalogue } from "./views/catalogue";
import { compareView } from "./views/compare";
import { header, messages } from "./views/header";
import { stage } from "./views/stage";
import { workloads } from "./views/workloads";
import welcome from "./welcome.toml?raw";

const WELCOME_TIME = 75 * 60;

async function followAddress(): Promise<void> {
  if (location.hash) await attempt("This link could not be opened.", () => openLink(location.hash));
  if (state.overview || state.busy) return;
  await open(welcome, { time: WELCOME_TIME, notice: state.notice }).catch((error) =>
    showError("The playground could not start.", error),
  );
}

const pages = {
  timeline: stage(welcome),
  compare: compareView(),
  lessons: catalogue(),
  workloads: workloads(welcome),
};
const main = h("main", {}, ...Object.values(pages));
document.body.append(header(), messages(), main);

watch(["view", "overview"], () => {
  for (const view of VIEWS) pages[view].hidden = view !== state.view || !state.overview;
});
watch(["view", "origin"], () => scrollTo(0, 0));
watch(["busy"], () => main.setAttribute("aria-busy", String(state.busy !== null)));
followPlayhead();
followComparison();
followHistory(followAddress);
saveWorkOnExit();
restoreWork().then((restored) => (restored ? undefined : followAddress()));
