// Assembles the page, and opens what its address names.
import "./styles/base.css";
import "./styles/timeline.css";
import "./styles/stage.css";
import "./styles/pages.css";
import { followComparison } from "./comparison";
import { h } from "./dom";
import { followDrafts } from "./drafts";
import { entryPlace, followHistory } from "./history";
import { followCourse } from "./lessons";
import { openLink } from "./links";
import { followPlayhead } from "./playhead";
import { open, resume, resumeLab } from "./scenario";
import { keepWork } from "./session";
import { state, VIEWS, watch } from "./store";
import { attempt, showError } from "./tasks";
import { catalogue } from "./views/catalogue";
import { compareView } from "./views/compare";
import { header, messages } from "./views/header";
import { savedLabs } from "./views/labs";
import { stage } from "./views/stage";
import { workloads } from "./views/workloads";
import welcome from "./welcome.toml?raw";

let openings = 0;

/** An entry of the history that has been shown before resumes its work, whatever its address. */
async function openAddress(): Promise<void> {
  const turn = ++openings;
  const entry = entryPlace();
  let resumed = false;
  if (entry) {
    await attempt("Your work could not be restored.", async () => {
      resumed = await resume(entry.key, { view: entry.view, course: entry.course });
    });
  }
  // The address is now that of a later Back or Forward, which has stopped this one.
  if (turn !== openings) return;
  if (!resumed && location.hash)
    await attempt("This link could not be opened.", () => openLink(location.hash));
  if (state.overview || state.busy) return;
  const patch = () => ({ notice: state.notice, view: state.view });
  await resumeLab(welcome, patch())
    .catch((error) => {
      showError("Your work could not be restored.", error);
      return state.busy ? undefined : open(welcome, patch());
    })
    .catch((error) => showError("The playground could not start.", error));
}

const pages = {
  timeline: stage(welcome),
  compare: compareView(),
  lessons: catalogue(),
  workloads: h("div", { class: "stack" }, workloads(welcome), savedLabs()),
};
const main = h("main", {}, ...Object.values(pages));
document.body.append(header(), messages(), main);

watch(["view", "overview"], () => {
  for (const view of VIEWS) pages[view].hidden = view !== state.view || !state.overview;
});
watch(["view", "key"], () => scrollTo(0, 0));
watch(["busy"], () => main.setAttribute("aria-busy", String(state.busy !== null)));
followCourse();
followPlayhead();
followComparison();
followDrafts();
followHistory(openAddress);
keepWork();
openAddress();
