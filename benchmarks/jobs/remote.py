"""Jobs on lineitem over HTTP, from a loopback server that can add 30 ms to each request."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import WORK, check, lineitem, overhand, remove, run

ROUNDS = 3
LOOKUP = "l_orderkey = 3000001"
GROUP = "SELECT l_returnflag, sum(l_quantity) FROM source GROUP BY 1"
# Each job's flags, and the SQL that gives the same rows.
JOBS = {
    "copy to Parquet": ([], "FROM source"),
    "group, reading two columns": (["--group-by", "l_returnflag", "--agg", "sum(l_quantity) as q"], GROUP),
    "one `l_orderkey`": (["--where", LOOKUP], f"FROM source WHERE {LOOKUP}"),
    "count": (["--agg", "count(*) as n"], "SELECT count(*) AS n FROM source"),
}


class Ranges(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        time.sleep(self.server.delay)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.server.served.append(last - first + 1)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{self.server.file.stat().st_size}")
        self.send_header("Content-Length", str(last - first + 1))
        self.end_headers()
        with self.server.file.open("rb") as file:
            self.connection.sendfile(file, first, last - first + 1)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main():
    server, output, own = Server(("127.0.0.1", 0), Ranges), WORK / "out.parquet", WORK / "own.parquet"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    run(overhand(lineitem(), own), own)
    cases = [("Overhand's Parquet", own, job) for job in JOBS]
    cases += [("DuckDB's Parquet", lineitem(), job) for job in ["copy to Parquet", "one `l_orderkey`"]]
    cases += [("CSV", lineitem(1, "csv"), "copy to Parquet")]
    print("| input | job | requests | share of the file | seconds | with 30 ms added |\n" + "|---" * 6 + "|")
    for name, server.file, job in cases:
        (flags, expected), seconds = JOBS[job], {0: [], 0.03: []}
        url = f"http://127.0.0.1:{server.server_port}/{server.file.name}"
        for server.delay in [*seconds] * ROUNDS:
            server.served = []
            seconds[server.delay].append(run(overhand(url, output, *flags), output).seconds)
        check(output, server.file, expected)
        share, times = sum(server.served) / server.file.stat().st_size, [f"{min(own):.2f}" for own in seconds.values()]
        print(f"| {name} | {job} | {len(server.served)} | {share:.2%} | {' | '.join(times)} |", flush=True)
    remove(output)
    remove(own)


if __name__ == "__main__":
    main()
