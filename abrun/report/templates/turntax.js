{
  // Only one row of calls is ever in the page, so a long trace plays as fast as a short one.
  const ROW = 14, MILLISECONDS_A_CALL = 700;
  const find = (selector) => document.querySelector(`#playback ${selector}`);
  const suites = JSON.parse(find("script").textContent), slider = find("input"), play = find("#play");
  let suite, timer;

  const show = (played) => {
    slider.value = played;
    const first = Math.floor(Math.max(played - 1, 0) / ROW) * ROW;
    find("#now").textContent = `${played} of ${suite.calls.length}: ${suite.calls[played - 1] ?? "no call yet"}`;
    for (const [name, adds] of Object.entries(suite.lanes)) {
      const lane = find(`[data-lane="${name}"]`), tone = name.endsWith("harm") ? "bad" : "warn";
      lane.querySelector("output").value = adds.slice(0, played).reduce((sum, each) => sum + each, 0);
      lane.querySelector("ol").replaceChildren(...adds.slice(first, first + ROW).map((added, offset) => {
        const cell = document.createElement("li");
        cell.title = suite.calls[first + offset];
        if (first + offset < played) [cell.className, cell.textContent] = added ? [tone, `+${added}`] : ["played", "·"];
        return cell;
      }));
    }
  };
  const pause = () => {
    timer = clearInterval(timer);
    play.textContent = "Play";
  };
  const step = () => {
    show((slider.valueAsNumber % suite.calls.length) + 1);
    if (slider.value === slider.max) pause();
  };
  const choose = () => {
    pause();
    suite = suites[find("select").selectedIndex];
    document.getElementById("headline").textContent = suite.headline;
    slider.max = suite.calls.length;
    show(suite.calls.length);
  };

  play.addEventListener("click", () => {
    if (timer) return pause();
    play.textContent = "Pause";
    timer = setInterval(step, MILLISECONDS_A_CALL);
    step();
  });
  find("#step").addEventListener("click", () => { pause(); step(); });
  slider.addEventListener("input", () => { pause(); show(slider.valueAsNumber); });
  find("select").addEventListener("change", choose);
  choose();
}
