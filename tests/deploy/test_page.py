"""The status page, in Chromium."""

from browser import open_browser
from harness import wait_until
from watched import NAME, busy_cluster

# The colour in the middle of each cell of a map of 2 layers of 4 experts.
CELLS = """
const canvas = document.querySelector(arguments[0]);
return [0, 1, 2, 3, 4, 5, 6, 7].map((cell) => String(canvas.getContext("2d").getImageData(
    (cell % 4 + 0.5) * canvas.width / 4, ((cell >> 2) + 0.5) * canvas.height / 2, 1, 1).data));
"""


def test_the_page_shows_the_cluster_as_text_and_follows_it(tmp_path):
    with busy_cluster(tmp_path) as cluster, open_browser(tmp_path / "profile") as browser:
        origin = f"http://{cluster.coordinator.http}/"
        browser.get(origin)
        ask = browser.execute_script

        def shows(section, *words):
            script = "return document.getElementById(arguments[0]).innerText"
            wait_until(lambda: all(each in ask(script, section) for each in words), f"{words} show")

        first, second = cluster.workers
        shows("summary", "2 of 2 workers active")
        shows("workers", f"{first.id}\tactive", first.address, second.id)
        shows("models", NAME, "ready", "2 layers of 4 experts", "A layer takes", "compute")
        shows("jobs", NAME, "Call 0 (Allreduce) has waited", "for rank 1; 1 arrived")
        shows("runs", NAME, "step 5", "loss 0.2")
        assert ask("return document.querySelectorAll('img').length") == 0

        places = ask(CELLS, ".placement")
        assert sorted(map(places.count, set(places))) == [4, 4]
        wait_until(lambda: set(ask(CELLS, ".traffic")) == {"214,72,16,255"}, "the traffic shows")
        heights = ask("return [...document.querySelector('polyline').points].map((p) => p.y)")
        assert len(heights) == 5
        assert heights == sorted(set(heights))  # it falls

        fetched = ask("return performance.getEntriesByType('resource').map((each) => each.name)")
        assert {name.removeprefix(origin) for name in fetched} == {
            "page.css",
            "page.js",
            "overview.json",
        }
        assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []

        first.stop()
        shows("workers", f"{first.id}\tdisconnected")
        wait_until(lambda: len(set(ask(CELLS, ".placement"))) == 1, "one worker has them all")
        cluster.coordinator.kill()
        shows("summary", "does not answer")
