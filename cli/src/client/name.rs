//! A job's default name. Everyone sees it, so it is a program's or a script's and never an argument.

use std::ffi::OsString;
use std::path::Path;

use rota_core::words::printable;

use crate::payload::sweep::is_shell_text;
use crate::payload::wrapper::unwrapped;

/// Programs that run the command that follows their own options.
const WRAPPERS: &str = "apptainer env exec ionice mpiexec mpirun nice nohup numactl singularity srun \
    stdbuf taskset time timeout uvx xvfb-run";
/// The same, but only with `run`.
const MANAGERS: &str = "conda hatch mamba micromamba pdm pipenv pipx pixi poetry rye uv";
/// Programs and modules that run a script or a module.
const LAUNCHERS: &str = "Rscript accelerate accelerate.commands.launch cProfile deepspeed fabric \
    horovodrun julia pdb torch.distributed.launch torch.distributed.run torchrun";
/// Options of wrappers that take no value, besides those that begin with `--no-`.
const FLAGS: &str = "- -- -i -q -v --active --all-extras --all-groups --all-packages --cleanenv \
    --exact --foreground --frozen --isolated --live-stream --locked --nv --offline --quiet --rocm \
    --verbose";

/// `uv run python -u train.py --lr 1` is called train.py.
pub fn default_name(words: &[OsString]) -> String {
    let words = unwrapped(words);
    let texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into()).collect();
    let mut shell_texts = (0..words.len()).filter(|&at| is_shell_text(words, at));
    let name = shell_texts.find_map(|at| script_in(&texts[at])).or_else(|| program(&texts));
    printable(&name.unwrap_or_default()).chars().take(60).collect()
}

/// The script that a shell's text gives to Python or a launcher.
pub fn script_in(text: &str) -> Option<String> {
    let words = shlex::split(&text.replace(';', " ; "))?;
    let is_runner = |word: &String| is_python(file_name(word)) || is_in(LAUNCHERS, file_name(word));
    let start = words.iter().position(is_runner)?;
    program(&words[start..]).filter(|name| !is_runner(name))
}

fn program(mut words: &[String]) -> Option<String> {
    loop {
        let (first, rest) = words.split_first()?;
        let name = file_name(first);
        let next = if is_python(name) {
            after_python(rest)
        } else if is_in(WRAPPERS, name) || is_in(MANAGERS, name) && rest.contains(&"run".into()) {
            after_wrapper(rest)
        } else if is_in(LAUNCHERS, name) {
            after_launcher(rest)
        } else if is_script(name) {
            None
        } else {
            rest.iter().take(2).position(|word| is_script(word))
        };
        match next.filter(|&at| at < rest.len()) {
            // What follows a script or a module of Python's is its arguments.
            Some(at) if is_python(name) && !is_in(LAUNCHERS, file_name(&rest[at])) => {
                return Some(file_name(&rest[at]).into());
            }
            Some(at) => words = &rest[at..],
            None => return Some(name.into()),
        }
    }
}

fn after_python(words: &[String]) -> Option<usize> {
    let mut at = 0;
    loop {
        let Some(letters) = words.get(at)?.strip_prefix('-') else { return Some(at) };
        // Of the letters in one word, the first that takes a value has the rest as that value.
        let taker = letters.find(['c', 'm', 'W', 'X']).filter(|_| !letters.starts_with('-'));
        at += match taker.map(|taker| &letters[taker..]) {
            Some("m") => return Some(at + 1),
            Some("W" | "X") => 2,
            Some(rest) if rest.starts_with(['c', 'm']) => return None,
            None if letters.is_empty() => return None,
            _ => 1,
        };
    }
}

fn after_wrapper(words: &[String]) -> Option<usize> {
    let mut is_value = false;
    words.iter().position(|word| {
        let name = file_name(word);
        let is_option = word.starts_with('-');
        let follows_option = std::mem::replace(&mut is_value, is_option && takes_value(word));
        if is_option || word.contains('=') || word.contains(' ') {
            return false;
        }
        // `--python python3.12` is a value, but `-oL python3 x.py` is not. Both lead to the script.
        let is_known = is_script(name) || is_python(name) || is_in(LAUNCHERS, name);
        let is_setting = is_in("run exec", word)
            || word.ends_with(".sif")
            || word.starts_with(|c: char| c.is_ascii_digit());
        is_known || !follows_option && !is_setting
    })
}

fn takes_value(option: &str) -> bool {
    let has_value = option.contains('=') || !option.starts_with("--") && option.len() > 2;
    !(has_value || option.starts_with("--no-") || is_in(FLAGS, option) || is_module_option(option))
}

fn after_launcher(words: &[String]) -> Option<usize> {
    let at = words.iter().position(|word| is_script(word) || is_module_option(word))?;
    let module = || words.get(at + 1).is_some_and(|word| !word.starts_with('-')).then_some(at + 1);
    if is_script(&words[at]) { Some(at) } else { module() }
}

fn is_module_option(word: &str) -> bool {
    word == "-m" || word == "--module"
}

fn is_python(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    is_in("python pypy ipython", stem)
}

fn is_script(word: &str) -> bool {
    !word.contains([' ', '='])
        && word.rsplit_once('.').is_some_and(|(_, kind)| is_in("py sh R jl", kind))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(line: &str) -> String {
        default_name(&shlex::split(line).unwrap().into_iter().map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn a_name_looks_past_launchers_to_the_script() {
        for line in [
            "python train.py other.py",
            ".venv/bin/python3.12 -u -X dev -Wignore::ImportWarning src/train.py",
            "uv run --with numpy --frozen train.py",
            "uv --directory x run --python 3.12 python -O train.py",
            "conda run -n x --no-capture-output python train.py --config c.py",
            "torchrun --standalone --nproc-per-node 2 train.py",
            "python -m torch.distributed.run --nproc_per_node gpu train.py",
            "accelerate launch --multi_gpu --config_file a.yaml train.py",
            "env -u A X=1 Y=y.py timeout 1h nice -n 5 pixi run -e gpu torchrun train.py",
            "apptainer exec --nv torch.sif python train.py",
            "bash -lc 'source env.sh; cd x && python train.py; echo done'",
        ] {
            assert_eq!(name(line), "train.py", "{line}");
        }
    }

    #[test]
    fn without_a_script_it_is_the_module_or_program_and_never_an_argument() {
        for (line, expected) in [
            ("python -um pkg.train c.py", "pkg.train"),
            ("torchrun --nnodes 1 -m pkg.train", "pkg.train"),
            ("uv run -m pkg.train", "pkg.train"),
            ("conda run -n x pytest secret", "pytest"),
            ("env TOKEN=secret ./train secret", "train"),
            ("python -c 'print(1)' secret", "python"),
            ("python - secret", "python"),
            ("python -m", "python"),
            ("conda install secret", "conda"),
            ("env TOKEN=secret", "env"),
            ("sh -c 'echo secret.py'", "sh"),
            ("bash -e run.sh x.py", "run.sh"),
        ] {
            assert_eq!(name(line), expected, "{line}");
        }
    }
}
