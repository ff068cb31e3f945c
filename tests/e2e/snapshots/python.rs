//! Python imports the project from the copy, however it was installed.

use super::nodes::unshared;
use super::*;

const PYPROJECT: &str = "[project]\nname = \"model\"\nversion = \"1\"\n";

/// The finder that setuptools installs for a project without `src`, cut down to its table.
const FINDER: &str = "
import importlib.util, os, sys
MAPPING = {'flat': 'PROJECT/flat'}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name in MAPPING and os.path.exists(MAPPING[name]):
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
";

/// Installs `project` in `venv` as editable, and gives the venv's Python.
fn install(lab: &Lab, project: &str) -> Option<String> {
    has(Command::new("python3").arg("-V").output().is_ok(), "Python").then_some(())?;
    shell(lab, "[ -d ../venv ] || python3 -m venv --without-pip ../venv");
    let site = shell(lab, "echo ../venv/lib/*/site-packages").trim().to_owned();
    let project = lab.path(project).display().to_string();
    lab.write(&format!("project/{site}/finder.py"), FINDER.replace("PROJECT", &project));
    lab.write(&format!("project/{site}/model.pth"), format!("{project}/src\nimport finder\n"));
    lab.write(&format!("project/{site}/sitecustomize.py"), "print('own hook')");
    Some(lab.path("venv/bin/python").display().to_string())
}

fn write_packages(lab: &Lab, project: &str, text: &str) {
    lab.write(&format!("{project}/pyproject.toml"), PYPROJECT);
    for file in ["src/model/__init__.py", "flat/__init__.py", "tools/helper.py"] {
        lab.write(&format!("{project}/{file}"), format!("print('{text}')"));
    }
    let tools = lab.path("project/tools");
    lab.write(
        &format!("{project}/jobs/train.py"),
        format!("import sys, model, flat\nsys.path.append({tools:?})\nimport helper"),
    );
}

const EXPECTED: &str = "own hook\nfirst\nfirst\nfirst\n";

#[test]
fn an_editable_install_gives_the_submitted_code_even_when_made_anew_from_another_clone() {
    let Some(lab) = with_project() else { return };
    write_packages(&lab, "project", "first");
    let Some(python) = install(&lab, "project") else { return };
    // This leaves bytecode that an edit of the same size within the second would not outdate.
    assert_eq!(shell(&lab, &format!("{python} jobs/train.py")), EXPECTED);
    let jobs = [(); 2].map(|()| submit(&lab, &format!("--hold -- {python} jobs/train.py")));
    write_packages(&lab, "project", "later");
    lab.ok(&format!("release {}", jobs[0]));
    assert_eq!(output_of(&lab, jobs[0]), EXPECTED);
    write_packages(&lab, "clone", "other");
    install(&lab, "clone");
    lab.ok(&format!("release {}", jobs[1]));
    assert_eq!(output_of(&lab, jobs[1]), EXPECTED);
}

#[test]
fn an_editable_install_works_on_a_node_that_lacks_its_folder() {
    let Some(lab) = unshared("") else { return };
    write_packages(&lab, "project", "first");
    let Some(python) = install(&lab, "project") else { return };
    assert_eq!(
        output_of(&lab, submit(&lab, &format!("-w ws2 -- {python} jobs/train.py"))),
        EXPECTED
    );
}
