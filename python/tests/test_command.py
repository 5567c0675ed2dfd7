"""The whole command, in a real terminal."""

import json
import subprocess
from pathlib import Path

import pexpect
import pytest

PROMPT = "overhand> "


def terminal(*arguments, columns=200):
    return pexpect.spawn("overhand", list(arguments), encoding="utf-8", timeout=120, dimensions=(40, columns))


@pytest.fixture(autouse=True)
def xterm(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def answer(shell, keys, *phrases):
    shell.send(keys)
    for phrase in (*phrases, PROMPT):
        shell.expect_exact(phrase)


def open_shell():
    shell = terminal("sql", "--table", "sales=sales.csv")
    shell.expect_exact(PROMPT)
    return shell


def leave(shell):
    shell.sendeof()
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


def test_the_shell_completes_times_and_goes_on_after_an_error():
    shell = open_shell()
    answer(shell, "SELECT sum(cen\t)\rFROM sal\t;\r", "| 700 ", "1 row in ")
    answer(shell, "SELECT nothing;\r", "error: ")
    answer(shell, "SELECT ';' ||\r'x' AS \"Odd Name\" FROM 'sales.c\t' LIMIT 1;\r", "| ;x ")
    answer(shell, 'CREATE VIEW v AS SELECT 41 + 1 AS "Odd Name";\r', "Done in ")
    answer(shell, "SELECT od\t FROM v;\r", "| 42 ")
    answer(shell, "\\d\r", "| sales ", "| v ")
    answer(shell, "\\d 'sales.csv'\r", "| cents ")
    leave(shell)


def test_no_pasted_statement_is_lost():
    shell = open_shell()
    answer(shell, "SELECT 100 + 1;\rSELECT\r200 + 2;\rSELECT 300 + 3;\r", "| 101 ", "| 202 ", "| 303 ")
    leave(shell)


def test_ctrl_c_stops_only_the_query():
    shell = open_shell()
    for _ in range(2):
        shell.send("SELECT 1; SELECT max(value % 7) FROM range(1000000000000);\r")
        shell.expect_exact("1 row in ")
        shell.sendintr()
        answer(shell, "", "cancelled")
    shell.send("SELECT broken")
    shell.expect_exact("broken")
    shell.sendintr()
    shell.expect_exact(PROMPT)
    answer(shell, "SELECT count(*) FROM sales;\r", "| 5 ")
    leave(shell)


def test_the_history_outlives_the_shell_and_holds_no_secret():
    shell = open_shell()
    answer(shell, "SELECT 40 + 2;\r", "| 42 ")
    answer(shell, "SELECT * FROM 'postgres://me:hunter2@127.0.0.1:1/db';\r", "error: ")
    leave(shell)
    assert "hunter2" not in Path("state/overhand/history").read_text()
    shell = open_shell()
    answer(shell, "\x1b[A\r", "| 42 ")
    leave(shell)


@pytest.mark.parametrize(
    "arguments", [("head", "w.csv"), ("describe", "w.csv"), ("sql", "-c", "SELECT * FROM 'w.csv'")]
)
def test_a_wide_table_fits(arguments):
    Path("w.csv").write_text(",".join(f"column{n}" for n in range(30)) + "\n" + ",".join(["long " * 20] * 30))
    lines = terminal(*arguments, columns=80).read().splitlines()
    assert max(len(line) for line in lines if "\x1b" not in line) <= 80
    assert any("long" in line and "…" in line for line in lines)
    assert any("more columns: " in line or "histogram" in line for line in lines)


def test_it_launches_a_cluster_and_is_its_client():
    Path("e.jsonl").write_text(json.dumps({"id": 1, "body": '{"n": 7}', "s": {"a": 3}}))
    launcher = terminal("cluster", "launch", "--executors", "1", "--port", "0")
    launcher.expect(r"df://\S+(?=\r)")
    query = """SELECT sum(cents) AS c, max(body ->> 'n') AS n, e.s.a + 1 AS a, sum(min(e.s.a)) OVER () AS w
               FROM 'sales.csv' JOIN 'e.jsonl' ON e.id < sales.cents GROUP BY e.s.a + 1"""
    command = ["overhand", "sql", "--cluster", launcher.after, "-c", query, "--to", "-"]
    assert subprocess.check_output(command, text=True) == "c,n,a,w\n700,7,4,3\n"
    launcher.sendintr()
    launcher.expect(pexpect.EOF)
    assert launcher.wait() == 0


def test_its_exit_status_is_the_command_s():
    statuses = [subprocess.run(["overhand", *words], check=False).returncode for words in (["head", "none.csv"], ["x"])]
    assert statuses == [1, 2]
