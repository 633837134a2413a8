//! The programs that are known to be safe to run again.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::words::{Name, Sense};
use super::{Purpose, file_name, sql};

/// One safe stage of a command.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Does(Purpose),
    ShowsFiles,
    Finds,
    /// Changes the folder.
    Moves,
    /// Safe if this command is.
    Shell(&'a str),
}

#[derive(Clone, Copy)]
enum Rule {
    Is(Stage<'static>),
    /// Runs the words that follow.
    Wraps,
    /// Runs targets that a project defines, so only their names tell.
    RunsTargets,
    RunsSql,
    RunsShell,
}

/// Each entry is a program, its first operands, and options that must be there. After `$` comes no
/// other operand. The first entry that fits decides.
const PROGRAMS: [(Rule, &str); 11] = [
    (Rule::Is(Stage::ShowsFiles), "cat, head, nl, sed, bat, less, more, jq, yq, Get-Content"),
    (
        Rule::Is(Stage::Does(Purpose::Document)),
        "curl, gh api, gh pr view, gh issue view, gh release view, gh repo view, git blame, \
         git cat-file, man, go doc",
    ),
    (Rule::Is(Stage::Does(Purpose::Diff)), "diff, git diff, git show, gh pr diff"),
    (Rule::Is(Stage::Finds), "grep, egrep, fgrep, rg, ag, git grep, Select-String"),
    (Rule::Is(Stage::Moves), "cd, pushd, popd"),
    (
        Rule::Is(Stage::Does(Purpose::Lookup)),
        "ls, find, fd, tree, tail, wc, sort, uniq $, cut, tr, awk, column, paste, comm, cmp, rev, \
         tac, od, xxd $, hexdump, strings, stat, file, du, df, pwd, which, type, command -v, \
         whoami, uname, ps, lsof, realpath, readlink, basename, dirname, md5sum, sha256sum, \
         shasum, echo, printf, true, false, test, sleep, seq, set $, set pipefail, env $, \
         printenv, journalctl, Get-ChildItem, Select-Object, git status, git log, git shortlog, \
         git ls-files, git ls-tree, git ls-remote, git rev-parse, git rev-list, git merge-base, \
         git describe, git for-each-ref, git show-ref, git check-ignore, git reflog $, \
         git branch $, git branch --list, git branch --contains, git tag $, git tag -l, \
         git remote $, git stash list, git stash show, git worktree list, git config --get, \
         git config --list, gh pr list, gh pr checks, gh pr status, gh issue list, gh run list, \
         gh run view, gh search, go list, go env, go version, cargo tree, cargo metadata, npm ls, \
         pip list, pip show, docker ps, docker images, docker logs, docker inspect, kubectl get, \
         kubectl describe, kubectl logs",
    ),
    (
        Rule::Is(Stage::Does(Purpose::Check)),
        "pytest, unittest, mypy, pyright, pylint, flake8, ruff check, ruff format --check, \
         black --check, jest, vitest, mocha, eslint, tsc, prettier --check, node --test, npm test, \
         pnpm test, yarn test, bun test, deno test, cargo build, cargo check, cargo test, \
         cargo nextest, cargo clippy, cargo fmt --check, go build, go test, go vet, gofmt, \
         golangci-lint run, staticcheck, mix test, mix compile, mix credo, mix dialyzer, rspec, \
         rubocop, phpunit, dotnet build, dotnet test, swift build, swift test, bazel build, \
         bazel test, ctest, cmake --build, gcc, g++, cc, clang, javac, shellcheck",
    ),
    (
        Rule::Wraps,
        "env, time, timeout, nice, sudo, xargs, npx, uvx, uv run, poetry run, pipenv run, \
         bundle exec, pnpm exec, mise exec, python -m, python3 -m",
    ),
    (
        Rule::RunsTargets,
        "make, ninja, just, rake, mvn, mvnw, gradle, gradlew, mise run, npm run, pnpm run, \
         yarn run, bun run, pnpm, yarn",
    ),
    (Rule::RunsSql, "psql, mysql, sqlite3, duckdb"),
    (Rule::RunsShell, "bash, sh, zsh"),
];

/// Options that make a program write or run something, besides those with a word such as `fix`.
const UNSAFE_OPTIONS: [(&str, &str); 16] = [
    ("sed", "-i -I -f --file"),
    ("awk", "-i -f --file"),
    ("yq", "-i -s --inplace --split"),
    ("sort tree git", "--output"),
    ("sort tree", "-o"),
    ("find", "-exec -ok -fprint -fls"),
    ("fd rg", "--exec --pre"),
    ("fd", "-x -X"),
    ("curl", "-X -d -F -T -o -O -K -Q --request --data --form --json --output --remote --config"),
    ("curl", "-c -D --cookie-jar --dump-header --trace --expand"),
    ("cmake", "-t --target"),
    ("sqlite3 duckdb", "-init"),
    ("gh", "-X -f -F --method --field --raw-field --input"),
    ("go gofmt jest vitest npm pnpm yarn", "-w -u -exec"),
    ("rubocop", "-a -A --auto"),
    ("psql mysql journalctl", "-f -o --file --output --vacuum --flush --setup --cursor-file"),
];
/// Options that take a value and may come before the first operand, as in `git -C src status`.
const LEADING_OPTIONS: [&str; 7] = ["-C", "-c", "-n", "-R", "--context", "--prefix", "--filter"];
/// Any other option may take the next word as its value, as in `uv run --extra test ./deploy`.
const BARE_OPTIONS: &str = "-- -0 -r -y -q -s -E -m -I{} --yes --quiet --silent --no-pager \
    --locked --frozen --offline --no-sync --no-install --no-optional-locks";

#[derive(Default)]
struct Program {
    /// The words behind its name in each of its entries.
    entries: Vec<(Vec<&'static str>, Rule)>,
    unsafe_options: Vec<&'static str>,
}

static BY_NAME: LazyLock<HashMap<&str, Program>> = LazyLock::new(|| {
    let mut all = HashMap::<_, Program>::default();
    for (rule, list) in PROGRAMS {
        for mut words in list.split(", ").map(|entry| entry.split(' ')) {
            let program = all.entry(words.next().unwrap_or_default()).or_default();
            program.entries.push((words.collect(), rule));
        }
    }
    for (names, options) in UNSAFE_OPTIONS {
        for name in names.split(' ') {
            all.entry(name).or_default().unsafe_options.extend(options.split(' '));
        }
    }
    all
});

/// `None` unless the stage is known to be safe.
pub fn judge<'a>(mut words: &[&'a str], is_piped: bool) -> Option<Stage<'a>> {
    // `xargs` adds operands that we cannot see.
    let mut is_open_ended = false;
    loop {
        let (path, arguments) = words.split_first()?;
        let program = installed(path)?;
        let Program { entries, unsafe_options } = BY_NAME.get(program)?;
        let (rule, rest) = entries
            .iter()
            .filter(|(entry, _)| !(is_open_ended && entry.contains(&"$")))
            .find_map(|(entry, rule)| Some((*rule, after(entry, arguments)?)))?;
        if !matches!(rule, Rule::Wraps | Rule::RunsShell)
            && !only_reads(program, unsafe_options, arguments)
        {
            return None;
        }
        return match rule {
            Rule::Wraps => {
                words = wrapped(rest)?;
                is_open_ended |= program == "xargs";
                continue;
            }
            Rule::RunsTargets | Rule::RunsSql if is_open_ended => None,
            // Behind a pipe, a viewer only trims other output.
            Rule::Is(Stage::ShowsFiles | Stage::Finds) if is_piped => {
                Some(Stage::Does(Purpose::Lookup))
            }
            Rule::Is(stage) => Some(stage),
            Rule::RunsTargets => runs_checks(program, rest).then_some(Stage::Does(Purpose::Check)),
            Rule::RunsSql => {
                (!is_piped && runs_queries(rest)).then_some(Stage::Does(Purpose::Document))
            }
            Rule::RunsShell => match rest {
                ["-c" | "-lc" | "-ic", command] | ["-l", "-c", command] => {
                    Some(Stage::Shell(command))
                }
                _ => None,
            },
        };
    }
}

/// The command behind a wrapper's own options, variables and duration.
fn wrapped<'w, 'a>(arguments: &'w [&'a str]) -> Option<&'w [&'a str]> {
    let is_duration = |word: &str| word.trim_end_matches(['s', 'm', 'h']).parse::<f32>().is_ok();
    let is_own = |word: &&&str| is_option(word) || is_duration(word) || word.contains('=');
    let (own, command) = arguments.split_at(arguments.iter().take_while(is_own).count());
    let is_plain = |word: &&str| !Name::of(word.split('=').next().unwrap_or(word)).says_change();
    (own.iter().all(is_plain) && !own.last().is_some_and(|word| may_take_value(word)))
        .then_some(command)
}

fn may_take_value(word: &str) -> bool {
    let has_value = word.contains('=') || word.ends_with(|c: char| c.is_ascii_digit());
    is_option(word) && !has_value && !BARE_OPTIONS.split(' ').any(|bare| bare == word)
}

/// A device gives other bytes each time.
pub fn is_device(path: &str) -> bool {
    (path.starts_with("/dev/") && path != "/dev/null")
        || path.starts_with("/proc/sys/kernel/random")
}

/// A program's name, unless it is a script that only shares the name of one.
fn installed(path: &str) -> Option<&str> {
    let name = file_name(path);
    let folder = &path[..path.len() - name.len()];
    let is_installed = folder.is_empty() || folder == "/bin/" || folder == "/usr/bin/";
    let is_in_environment =
        ["venv/bin/", "node_modules/.bin/"].iter().any(|own| folder.ends_with(own));
    (is_installed || is_in_environment || matches!(name, "gradlew" | "mvnw")).then_some(name)
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

/// The arguments that follow `entry`'s operands, if it fits.
fn after<'w, 'a>(entry: &[&str], arguments: &'w [&'a str]) -> Option<&'w [&'a str]> {
    let mut rest = arguments;
    for &wanted in entry {
        if is_option(wanted) {
            rest.iter().take_while(|word| is_option(word)).find(|&&word| word == wanted)?;
            continue;
        }
        while let [option, others @ ..] = rest
            && is_option(option)
        {
            rest = match wanted {
                "$" | "pipefail" => others,
                _ if LEADING_OPTIONS.contains(option) => others.get(1..)?,
                _ if may_take_value(option) => return None,
                _ => others,
            };
        }
        rest = match rest {
            [] if wanted == "$" => rest,
            [first, others @ ..] if *first == wanted => others,
            _ => return None,
        };
    }
    Some(rest)
}

fn only_reads(program: &str, unsafe_options: &[&str], arguments: &[&str]) -> bool {
    let is_unsafe = |at: usize| {
        let (word, next) = (arguments[at], arguments.get(at + 1).copied());
        // The letters of `-sSX` are options too, but not those of `-count=1`.
        let name = word.split('=').next().unwrap_or(word);
        let letters =
            name.strip_prefix('-').filter(|rest| !rest.starts_with('-') && program != "go");
        let matches = |option: &&str| match option.strip_prefix('-') {
            Some(letter) if letter.len() == 1 => {
                name == *option || letters.is_some_and(|all| all.contains(letter))
            }
            _ => name.starts_with(option),
        };
        let is_get =
            matches!((word, next), ("-X" | "--request" | "--method", Some("GET")) | ("-XGET", _));
        let is_discarded = matches!((word, next), ("-o" | "--output", Some("/dev/null")));
        !is_get
            && !is_discarded
            && (Name::of(name).says_change() || unsafe_options.iter().any(matches))
    };
    !(0..arguments.len()).filter(|&at| is_option(arguments[at])).any(is_unsafe)
        && !arguments.iter().any(|word| is_device(word))
        && match program {
            "sed" => sed_scripts(arguments).all(sed_only_prints),
            "awk" => arguments.iter().all(|script| awk_only_prints(script)),
            "curl" | "gh" => !arguments.iter().any(|word| may_set_method(word)),
            _ => true,
        }
}

/// A header can, and so can a variable that is not clearly the start of an address.
fn may_set_method(word: &str) -> bool {
    (word.starts_with(['$', '`']) && !word.contains('/'))
        || word.split_once(':').is_some_and(|(header, _)| Name::of(header).ends(Sense::OPERATION))
}

fn sed_scripts<'a>(arguments: &[&'a str]) -> impl Iterator<Item = &'a str> {
    let first = arguments.iter().copied().find(|word| !is_option(word));
    let given = arguments.windows(2).filter(|pair| is_option(pair[0]) && pair[0].ends_with('e'));
    let attached = arguments
        .iter()
        .filter(|word| word.starts_with("--e") || (word.starts_with("-e") && word.len() > 2));
    first.into_iter().chain(given.map(|pair| pair[1])).chain(attached.copied())
}

/// Addresses, `p`, `d`, `q` and `s`. Any other letter is refused, since `w` writes and `e` runs.
fn sed_only_prints(script: &str) -> bool {
    let mut chars = script.chars();
    let skip_to = |chars: &mut std::str::Chars, end: char| {
        let mut is_escaped = false;
        chars.any(|c| {
            let is_end = c == end && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        })
    };
    while let Some(c) = chars.next() {
        let is_safe = match c {
            '/' => skip_to(&mut chars, c),
            's' => {
                chars.next().is_some_and(|end| skip_to(&mut chars, end) && skip_to(&mut chars, end))
            }
            _ => c.is_ascii_digit() || ",;$+~!{}= pdqgI".contains(c),
        };
        if !is_safe {
            return false;
        }
    }
    true
}

fn awk_only_prints(script: &str) -> bool {
    let printed = script.find("print").map_or("", |at| &script[at..]);
    !(printed.contains(['>', '|']) || script.contains("system") || script.contains("getline"))
}

/// With no target, only `make` and `ninja` are known to build.
fn runs_checks(program: &str, arguments: &[&str]) -> bool {
    let (mut targets, mut is_value) = (Vec::new(), false);
    // Only a package manager hands what follows `--` to its script.
    let hands_on = matches!(program, "npm" | "pnpm" | "yarn" | "bun" | "mise");
    for word in arguments.iter().take_while(|word| !(hands_on && **word == "--")) {
        if Name::of(word).says_change() {
            return false;
        }
        let is_setting = is_option(word) || word.contains('=') || word.parse::<u32>().is_ok();
        if !std::mem::replace(&mut is_value, *word == "-C") && !is_setting {
            targets.push(Name::of(word));
        }
    }
    let is_check = |target: &Name| target.starts(Sense::CHECK);
    targets.iter().all(is_check) && (!targets.is_empty() || matches!(program, "make" | "ninja"))
}

/// Statements stand behind `-c` or `-e`, or else behind the database's name.
fn runs_queries(arguments: &[&str]) -> bool {
    let is_statement = |&at: &usize| {
        arguments[at].contains(char::is_whitespace)
            || (!arguments[at].contains(['.', '/', '-']) && sql::is_change(arguments[at]))
            || (at > 0 && matches!(arguments[at - 1], "-c" | "-e" | "--command" | "--execute"))
            || arguments[at].starts_with('.') && !arguments[at].contains('/')
    };
    let mut statements =
        (0..arguments.len()).filter(is_statement).map(|at| arguments[at]).peekable();
    statements.peek().is_some() && statements.all(sql::is_query)
}
