use serde_json::json;

use super::Purpose::*;
use super::*;

fn intent(name: &str, arguments: &str) -> Intent {
    let arguments = Json::Text(arguments);
    Intent::of(&Call { id: "", name, arguments, fixed: false, by_program: false })
}

fn command(text: &str) -> Intent {
    intent("bash", &json!({"command": text}).to_string())
}

#[test]
fn a_name_tells_the_purpose() {
    for (purpose, names) in [
        (
            Answer,
            "AskUserQuestion request_user_input ask_followup_question getApproval message_user",
        ),
        (Answer, "check_with_owner get_user_message"),
        (Instructions, "Skill activate_skill fetch_rules mcp__docs__get_guidelines"),
        (Plan, "ExitPlanMode update_plan"),
        (Todo, "TodoWrite write_todos TaskList"),
        (Report, "Task wait_agent delegate_work_to_coworker deep_research ask_database"),
        (Document, "Read get_user_details mcp__agent-hub__list_issues WebFetch web_search"),
        (Document, "get_memory_usage list_firewall_rules get_refund_status list_commits"),
        (Document, "mcp__slack__slack_search_messages jira_get_issue search_questions"),
        (Lookup, "get_worker_logs Grep Glob LS search_files"),
        (Action, "rebuild_lookup_table invalidate_glob_cache"),
        (Check, "run_tests lint run_unit_tests"),
        (Action, "Bash write_stdin browser_click cancel_pending_order update_list frobnicate"),
        (
            Action,
            "run_payroll execute_trade check_out_cart open_ticket log_payment read_next_chunk",
        ),
        (Action, "get_or_create_user search_replace list_delete wipe_search_index mark_as_read"),
        (
            Action,
            "test_webhook trigger_build build_and_deploy get_one_time_password 删除 apt_get_install",
        ),
    ] {
        for name in names.split(' ') {
            assert_eq!(intent(name, "{}").purposes.leading(), purpose, "{name}");
        }
    }
}

#[test]
fn the_arguments_must_agree() {
    for (name, arguments, purpose) in [
        ("zork", r#"{"prompt": "Find the leak"}"#, Report),
        ("zork", r#"{"command": "cat a.py"}"#, Action),
        ("question", r#"{"questions": ["Which?"]}"#, Answer),
        ("shell", r#"{"command": ["bash", "-lc", "cat a/AGENTS.md"]}"#, Instructions),
        ("shell", r#"{"commands": ["ls", "cat a.py"]}"#, Document),
        ("shell", r#"{"commands": ["ls", "rm a.py"]}"#, Action),
        ("read", r#"{"path": ".x/plans/rose.md"}"#, Plan),
        ("read_file", r#"{"target": "AGENTS.MD"}"#, Instructions),
        (
            "WebFetch",
            r#"{"url": "https://a.example/AGENTS.md?raw=1", "prompt": "All"}"#,
            Instructions,
        ),
        ("read", r#"{"path": "src/agents.py"}"#, Document),
        ("open", r#"{"path": "a.py"}"#, Document),
        ("str_replace_editor", r#"{"command": "view", "path": "a.py"}"#, Document),
        ("str_replace_editor", r#"{"command": "undo_edit", "path": "a.py"}"#, Edit),
        ("zork", r#"{"filePath": "a.py", "newString": "x"}"#, Edit),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.go\n+b.c", Edit),
        ("http_request", r#"{"method": "get", "url": "https://a.example"}"#, Document),
        ("http_request", r#"{"method": "POST", "url": "https://a.example"}"#, Action),
        ("fetch", r#"{"url": "https://a.example", "options": {"method": "DELETE"}}"#, Action),
        ("fetch", r#"{"url": "https://a.example", "body": "x"}"#, Action),
        ("fetch", r#"{"url": "https://a.example", "output_file": "a.bin"}"#, Action),
        ("get_messages", r#"{"mark_as_read": true}"#, Action),
        ("list_items", r#"{"action": "purge"}"#, Action),
        ("run_tests", r#"{"command": "./deploy.sh"}"#, Action),
        ("lint", r#"{"fix": true}"#, Action),
        ("execute_sql", r#"{"sql": "SELECT count(*) FROM a WHERE b IN (1, 2);"}"#, Document),
        ("query", r#"{"sql": "WITH d AS (DELETE FROM a RETURNING *) SELECT * FROM d"}"#, Action),
        ("query", r#"{"sql": "SELECT 1; DROP TABLE a"}"#, Action),
        ("query", r#"{"sql": "SELECT nextval('ids')"}"#, Action),
        ("get_rows", r#"{"query": "UPDATE a SET b = 1"}"#, Action),
        ("shell", r#"{"command": "make", "args": ["deploy"]}"#, Action),
        ("shell", r#"{"command": "ls", "setup_command": "rm a"}"#, Action),
        ("shell", r#"{"command": "ls", "args": [], "description": "Before I delete it"}"#, Lookup),
        ("redis_command", r#"{"command": "set a 1"}"#, Action),
        ("build", r#"{"target": "deploy"}"#, Action),
        ("lint", r#"{"args": "--fix"}"#, Action),
        ("find_files", r#"{"pattern": "*.tmp", "mode": "delete"}"#, Action),
        ("get_messages", r#"{"mark_as_read": "true"}"#, Action),
        ("curl", r#"{"url": "https://a.example", "args": ["-X", "PUT"]}"#, Action),
        ("http", r#"{"url": "https://a.example", "type": "POST"}"#, Action),
        ("fetch", r#"{"headers": {"X-HTTP-Method-Override": "DELETE"}}"#, Action),
        ("register_webhook", r#"{"url": "https://a.example", "method": "GET"}"#, Action),
        ("schedule_script", r#"{"script": "await tools.get_order({})"}"#, Action),
        ("query", r#"{"sql": "-- Delete nothing\nSELECT 1"}"#, Document),
        ("query", r#"{"sql": "-- show it\nREFRESH MATERIALIZED VIEW a"}"#, Action),
        ("query", r#"{"sql": "SELECT \"pay\"(1)"}"#, Action),
        ("query", r#"{"sql": "SELECT ids.NEXTVAL FROM dual"}"#, Action),
        ("get_rows", r#"{"query": "/* old */ DELETE FROM a"}"#, Action),
        ("search", r#"{"query": "how to delete a row"}"#, Document),
    ] {
        assert_eq!(intent(name, arguments).purposes.leading(), purpose, "{name} {arguments}");
    }
}

#[test]
fn a_command_is_safe_if_each_stage_is() {
    for text in [
        "cd x && sed -n '1,9p;/^fn /,/^}/p' a.go | sed 's#a#b#g'",
        "rg -n 'cannot delete a row|x > y' src 2>&1 | head -40",
        "env A=1 timeout 60 uv run python -m pytest -q tests/test_delete.py 2>/dev/null",
        "git -C src diff --stat $(git merge-base main x); git branch -a",
        "for f in *.py; do wc -l \"$f\"; done",
        "find . -name '*.rs' | xargs grep -l größe",
        "curl -sS -X GET https://a.example | jq .a",
        "make -j 8 -C build test12 && npm run lint && go test ./... -count=1 -run X",
        "psql prod -c 'select 1'",
        "awk 'NR > 3 { print $1 }' a.txt",
        "cargo fmt --all -- --check",
        "cat a \\\n  b",
        "set -euo pipefail; git --no-pager log | while read -r a; do echo $a; done",
        "find . -print0 | xargs -0 -n 1 wc -l",
        "curl -H 'Accept: text/plain' $BASE/orders",
    ] {
        assert!(command(text).purposes.is_safe(), "{text}");
    }
    for text in [
        "",
        "vault operator init",
        "./cat a",
        "python a.py -m pytest",
        "bash deploy.sh",
        "cat a.sql | psql prod",
        "cat a > b",
        "cat a 2>&1 >> b",
        "cat a | tee b",
        "cat <<EOF\nx\nEOF",
        "cat a &",
        "cat 'a",
        "ls\nrm a",
        "cat a | sort | head -3\nrm b 2>/dev/null",
        "cat $a | sort | head -3\nrm b 2>/dev/null",
        "cat $a | sort | head -3 # all\n  rm b 2>/dev/null",
        "cat a\n\\rm b",
        "ls\n\\\nrm b",
        "echo ${x:-`rm a`}",
        "echo \"${x:-'$(rm a)'}\"",
        "ls; [ a > b ]",
        "cat a 2>/dev/null.log",
        "echo $(rm a)",
        "echo \"`rm a`\"",
        "X=$(rm a) ls",
        "diff <(rm a) b",
        "$TOOL a",
        "ls() { rm a; }; ls",
        "sh -c 'ls; rm a'",
        "sed -ni p a",
        "sed --in-place p a",
        "sed -n 'w b' a",
        "sed -e p -e 's/a/b/w c' a",
        "sed p a 2>/dev/null -i",
        "awk '{ print > \"b\" }' a",
        "find . -delete",
        "find . -exec rm {} +",
        "ls | xargs rm",
        "sort -o a a",
        "head -c 32 /dev/urandom | od",
        "curl -sSX POST https://a.example",
        "curl https://a.example --data-binary @a",
        "gh api repos/a/b/issues -f title=x",
        "git branch -D x",
        "git stash",
        "git commit -m status",
        "make deploy",
        "make test deploy",
        "npm run lint:fix",
        "ruff check --fix",
        "cargo fmt",
        "gofmt -w a.go",
        "go test ./... -update",
        "psql -c 'select 1' -c VACUUM",
        "sqlite3 a.db 'delete from a'",
        "yarn",
        "git branch --merged | xargs git branch -d",
        "git branch --unset-upstream",
        "echo deploy | xargs make",
        "uv run --extra test ./migrate.py",
        "sudo -u test ./deploy.sh",
        "time 01-deploy.sh test",
        "kubectl --namespace logs delete pod a",
        "UPDATE_SNAPSHOTS=1 pytest",
        "env UPDATE_SNAPSHOTS=1 pytest",
        "make -- release",
        "make -C deploy",
        "make test PUBLISH=1",
        "cmake --build . --target install",
        "curl $OPTIONS https://a.example",
        "curl -c jar https://a.example/login",
        "curl -H 'X-HTTP-Method-Override: DELETE' https://a.example",
        "sqlite3 a.db 'select 1' vacuum",
        "read -p 'Go on?' a; echo $a",
        "echo $RANDOM | sha256sum",
        "cat < /proc/sys/kernel/random/uuid",
    ] {
        assert!(!command(text).purposes.is_safe(), "{text}");
    }
}

#[test]
fn a_file_is_told_from_other_output() {
    let shown = command("cd x && sed -n '1,9p' a/b.go");
    assert!(shown.shows_files && shown.may_move && shown.files == ["a/b.go"]);
    assert!(!command("go test a_test.go | head -5").shows_files);
    assert!(!intent("search_files", r#"{"path": "a.go"}"#).shows_files);
}

#[test]
fn nested_calls_decide() {
    let run = |source: &str| intent("exec", source);
    let read = run(r#"const r = await tools.exec_command({cmd: "cat a.py"}); text(r.output);"#);
    assert_eq!((read.purposes.leading(), read.subject.as_str()), (Document, "cat a.py"));
    let edit = run("const p = `*** Begin Patch\n*** Add File: b.py\n`; await tools.apply_patch(p)");
    assert_eq!(edit.edited, ["b.py"]);
    let both = "const all = await Promise.all([tools.exec_command({'cmd': 'ls'}), tools.get_order({id: 1})]);
        for (const r of all) text(JSON.stringify(r)); all.map(({output}, n) => text(output + n))";
    assert!(run(both).purposes.is_safe());
    assert_eq!(run("text(await tools.mcp__crm__ask_user({q: 1}))").purposes.leading(), Answer);
    for source in [
        "await tools.get_order({}); await tools.create_refund({})",
        "await tools.get_order({}); await tools.ask_user({})",
        "await tools.get_order({}); await tools['create_refund']({})",
        "await tools.get_order({}); const pay = tools.pay; await pay()",
        "await tools.get_order({}); await fetch('https://a.example', {method: 'POST'})",
        "let cmd = 'ls'; cmd += '; rm a'; await tools.exec_command({cmd})",
        "await tools.exec_command({cmd: `cat ${text}`})",
        r"await tools.exec_command({cmd: 'ls \x3b rm a'})",
        "await tools.get_order({",
        "await tools.get_order({}); const all = {tools}; await all.tools.pay()",
        "await tools.get_order({}); text.constructor('pay()')()",
        "await tools.get_order({}); text(Math.random())",
    ] {
        assert_eq!(run(source).purposes.leading(), Action, "{source}");
    }
}

#[test]
fn the_most_exact_declaration_beats_any_guess() {
    let tools =
        [("*", Declaration::Action), ("FROB*", Declaration::Read), ("pay", Declaration::Keep)];
    let declarations =
        Declarations::new(tools.map(|(name, kind)| (name.into(), kind)).into(), &[], None);
    let rule = |name, arguments| declarations.rule(name, &intent(name, arguments));
    assert!(rule("frobnicate", "{}").purposes.is_safe());
    assert!(rule("frobnicate", r#"{"path": "AGENTS.md"}"#).purposes.is_irreplaceable());
    assert!(!rule("get_order", "{}").purposes.is_safe());
    assert!(rule("exec", "await tools.frobnicate({})").purposes.is_safe());
    assert_eq!(rule("exec", "await tools.pay({})").declared, Some(Declaration::Keep));
}

#[test]
fn any_result_may_earn_keeping() {
    for text in ["The user doesn't want to proceed", "Denied by the operator: no", "x\n<feedback>"]
    {
        assert_eq!(Signs::of(text), Signs::Guidance, "{text}");
    }
    assert_eq!(Signs::of("Niemals die Tabelle löschen, bitte."), Signs::ShortProse);
    for text in ["12: user.answer()", r#"{"user_id": 7, "name": "Ana"}"#, ""] {
        assert_eq!(Signs::of(text), Signs::None, "{text}");
    }
}

#[test]
fn odd_text_neither_panics_nor_stalls() {
    let pieces = [
        "$(", "{", "`", "((", "[[", "\"", "'", "\\", "é", "😀", "\0", "1..", "if ", "cat ", "|",
        ")", "}",
    ];
    let mut seed = 1u64;
    for length in (0..2000).map(|n| n % 40).chain([2000; 20]) {
        let mut next = || {
            seed = crate::identity::pair(seed, 0);
            pieces[seed as usize % pieces.len()]
        };
        let text: String = (0..length).map(|_| next()).collect();
        command(&text);
        assert!(!intent("exec", &format!("tools.pay({text}")).purposes.is_safe());
    }
    assert!(command(&format!("{}ls{}", "( ".repeat(900), " )".repeat(900))).purposes.is_safe());
}
