//! A researcher's whole sweep, with scikit-learn and an editable install made by pip.

use super::nodes::unshared;
use super::*;

const PYPROJECT: &str = "[project]\nname = 'digits'\nversion = '1'\ndependencies = ['scikit-learn']\n\
    [tool.setuptools]\npackages = ['digits']\n";

const MODEL: &str = "
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
VERSION = 'submitted'
def score(lr, seed):
    x, y = load_digits(return_X_y=True)
    model = SGDClassifier(learning_rate='constant', eta0=lr, random_state=seed)
    return model.fit(x[:1200], y[:1200]).score(x[1200:], y[1200:])
";

/// In `scripts`, so that only the install finds the package. Two tasks fail on their first run.
const TRAIN: &str = "
import argparse, json, os, digits
parser = argparse.ArgumentParser()
parser.add_argument('--lr')
parser.add_argument('--seed', type=int)
given = parser.parse_args()
print(*range(100), sep='\\n')
if given.lr == '1e-4' and given.seed > 1 and os.environ['ROTA_RESTART_COUNT'] == '0':
    raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')
result = [digits.VERSION, digits.score(float(given.lr), given.seed), os.environ['ROTA_NODE']]
os.makedirs('results', exist_ok=True)
json.dump(result, open(f'results/{given.lr}-{given.seed}.json', 'w'))
";

/// Gives the nodes that the tasks completed on.
fn sweep(lab: &Lab, blocker: &str) -> Vec<String> {
    lab.write("project/pyproject.toml", PYPROJECT);
    lab.write("project/digits/__init__.py", MODEL);
    lab.write("project/scripts/train.py", TRAIN);
    shell(lab, "git add .; git commit -qm model; python3 -m venv ../venv");
    let mut pip = lab.command_of(lab.path("venv/bin/pip"), "install --quiet --editable project");
    Output::of(&mut pip).ok();
    lab.gated(blocker, "gate");
    lab.at_gate("gate");

    let path = format!("{}:{}", lab.path("venv/bin").display(), std::env::var("PATH").unwrap());
    let mut submit = lab.command(
        "submit --snapshot --vram 12G --grid lr=1e-3,1e-4 --grid seed=1,2,3 -- python train.py --lr {lr} --seed {seed}",
    );
    submit.env("PATH", path);
    assert_eq!(within(lab, "project/scripts", submit).ok(), "2\n");
    lab.write("project/digits/__init__.py", MODEL.replace("submitted", "edited"));
    shell(
        lab,
        "git checkout -qb other; git rm -q scripts/train.py; git commit -qam later; mkdir -p scripts",
    );
    assert_eq!(lab.show(2)["tasks"]["pending"], 6);
    lab.open("gate");
    lab.run("wait 2").fails(1, "2_[4-5]");

    let failed = lab.list("history 2 --failed");
    let params: Vec<_> = failed.iter().map(|job| job["params"].clone()).collect();
    assert_eq!(params, [json!({"lr": "1e-4", "seed": "2"}), json!({"lr": "1e-4", "seed": "3"})]);
    let tails = lab.ok("logs 2 --failed --tail 20");
    assert_eq!((tails.lines().count(), tails.matches("RuntimeError: CUDA out").count()), (40, 2));
    lab.ok("requeue 2 --failed --vram 24G");
    lab.ok("wait 2");
    let tasks = lab.list("history 2");
    let runs: Vec<_> = tasks.iter().map(|task| task["runs"].as_array().unwrap().len()).collect();
    assert_eq!(
        (runs, &tasks[5]["request"]["vram_mib"]),
        (vec![1, 1, 1, 1, 2, 2], &json!(24 * 1024))
    );

    lab.ok("fetch 2");
    let results = files_in(lab, "project/scripts/results");
    assert_eq!(results.len(), 6);
    let node_of = |file: &String| {
        let text = lab.read(&format!("project/scripts/results/{file}"));
        let (version, score, node): (String, f64, String) = serde_json::from_str(&text).unwrap();
        assert!(version == "submitted" && score > 0.8, "{text}");
        node
    };
    results.iter().map(node_of).collect()
}

#[test]
#[ignore = "it needs PyPI"]
fn every_task_runs_the_submitted_code() {
    let Some(lab) = with_project() else { return };
    assert_eq!(sweep(&lab, "--gpus 4"), ["ws1"; 6]);
}

#[test]
#[ignore = "it needs PyPI"]
fn the_tasks_run_on_two_nodes_with_no_shared_folder() {
    let Some(lab) = unshared("") else { return };
    let nodes = sweep(&lab, "--nodes 2 --gpus 4");
    assert!(nodes.contains(&"ws1".into()) && nodes.contains(&"ws2".into()), "{nodes:?}");
}
