const MILLISECONDS_A_CALL = 700;

function player(section) {
  const find = (selector) => section.querySelector(selector);
  const slider = find("input"), play = find(".play"), rows = [...find(".calls tbody").rows];
  let timer = null;

  function mark(element, index, played) {
    element.classList.toggle("ahead", index >= played);
    element.classList.toggle("current", index === played - 1 && played < rows.length);
  }

  function show(played) {
    slider.value = played;
    find("output").textContent = `${played} of ${rows.length}`;
    rows.forEach((row, index) => mark(row, index, played));
    for (const lane of section.querySelectorAll(".lane")) {
      const cells = [...lane.querySelectorAll("li")], total = lane.querySelector(".total");
      cells.forEach((cell, index) => mark(cell, index, played));
      const sum = cells.slice(0, played).reduce((sum, cell) => sum + Number(cell.dataset.adds), 0);
      total.firstElementChild.textContent = sum ? total.dataset.sign + sum : "0";
      total.firstElementChild.classList.toggle("paid", sum > 0);
      if (played) cells[0].parentElement.scrollTop = cells[played - 1].offsetTop - cells[0].offsetTop;
    }
    find(".now").replaceChildren(played ? rows[played - 1].querySelector("code").cloneNode(true) : "No call yet.");
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  function step() {
    const played = (slider.valueAsNumber % rows.length) + 1;
    show(played);
    if (played === rows.length) pause();
  }

  play.addEventListener("click", () => {
    if (timer) return pause();
    play.textContent = "Pause";
    timer = setInterval(step, MILLISECONDS_A_CALL);
    step();
  });
  find(".step").addEventListener("click", () => { pause(); step(); });
  slider.addEventListener("input", () => { pause(); show(slider.valueAsNumber); });
  find(".now").textContent = "Press Play to watch it call by call.";
  return { section, pause };
}

const players = [...document.querySelectorAll("[data-suite]")].map(player);
const switches = [...document.querySelectorAll("nav button")];
switches.forEach((button, chosen) => button.addEventListener("click", () => {
  players.forEach(({ section, pause }, index) => {
    pause();
    section.hidden = index !== chosen;
    switches[index].setAttribute("aria-pressed", index === chosen);
  });
}));
