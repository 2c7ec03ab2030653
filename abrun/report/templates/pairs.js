// The address holds the whole state, so that every pair has a link. Text goes in as text nodes only.
{
const data = JSON.parse(document.getElementById("pairs-data").textContent);
const [browser, select, filters, list, pages, article] =
  ["browser", "group", "filters", "list", "pages", "pair"].map(id => document.getElementById(id));
const PAGE = 50;
const LEFT_OUT = {void: "void", not_fired: "fault not fired", aside: "set aside"};
const WHY_LEFT_OUT = {
  void: "The provider or the task's set-up failed, so this pair is in no figure.",
  not_fired: "The fault never fired, so this pair is in no figure.",
  aside: "This pair is in no figure: it picked a scan's cell, or came after the run had decided.",
};
const FILTERS = {
  "": () => true,
  differ: pair => pair.differ,
  flipped: pair => pair.outcome === "worse" || pair.outcome === "better",
  left: pair => pair.outcome === "both" || pair.outcome === "worse",
  right: pair => pair.outcome === "both" || pair.outcome === "better",
  repeated: pair => pair.repeated && !(pair.outcome in LEFT_OUT),
  out: pair => pair.outcome in LEFT_OUT,
};
for (const group of data.groups) {
  group.pairs = group.pairs.map(([trial, instance, outcome, differ, repeated, ends, transcript]) =>
    ({trial, instance, outcome, differ, repeated, ends, transcript}));
}

const make = (tag, className, ...children) => {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
};
const number = value => value.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const matching = (group, show) => group.pairs.filter(FILTERS[show] ?? (pair => pair.outcome === show));
const address = (group, show, trial) =>
  "#" + new URLSearchParams(Object.entries({pairs: group.key, show, trial}).filter(([, value]) => value));
const link = (className, href, current, ...children) => {
  const node = Object.assign(make("a", className, ...children), {href});
  if (current) node.setAttribute("aria-current", "true");
  return node;
};

function turn(cell, name) {
  const [heading, ...lines] = data.cells[cell].map(line => data.lines[line]);
  if (!heading) return make("div", "turn gap");
  const shown = lines.map(([text, tone, label, code]) => {
    const badge = label && make("b", /^[A-Z ,]+$/.test(label) ? `badge ${tone}` : `toned ${tone}`, label);
    return make("p", `${code ? "code" : ""} ${tone}`, badge, label && " ", text);
  });
  return make("div", "turn", make("h4", heading[1], name && make("span", "side", name), heading[0]), shown);
}

function showPair(group, show, pairs, at) {
  const pair = pairs[at];
  const [sharedTurns, shared, rows] = data.transcripts[pair.transcript];
  const step = (to, text) => pairs[to] && link("step", address(group, show, pairs[to].trial), false, text);
  const title = pair.trial ? `Trial ${number(pair.trial)}${pair.instance && ` (${pair.instance})`}` : group.label;
  const prefix = make("details", "shared",
    make("summary", "", `The prompt and ${plural(sharedTurns, "shared turn")}`), shared.map(cell => turn(cell)));
  prefix.open = shared.slice(1).some(cell => data.cells[cell].some(line => data.lines[line][2] === "User:"));
  const sides = make("div", "sides", group.names.map(name => make("div", "arm", name)),
    rows.flatMap(row => row.map((cell, side) => turn(cell, group.names[side]))));
  sides.style.setProperty("--sides", group.names.length);
  const others = data.groups.filter(other => other !== group && pair.trial && other.place === group.place
    && (other.fault === group.fault || other.fault === "none")
    && other.pairs.some(each => each.trial === pair.trial));
  article.replaceChildren(make("div", "pair",
    make("header", "", link("name", address(group, "", pair.trial), false, title), step(at - 1, "Previous"), step(at + 1, "Next")),
    pair.outcome in LEFT_OUT && make("p", "callout warn", WHY_LEFT_OUT[pair.outcome]),
    shared.length > 0 && prefix, sides,
    make("footer", "note",
      others.length > 0 && make("p", "", "Also in this trial: ",
        others.map(other => link("other", address(other, "", pair.trial), false, other.label))),
      make("pre", "", `${group.command}${pair.trial ? ` --trial ${pair.trial}` : ""} --full`))));
}

function showList(group, show, pairs, at) {
  const first = at - at % PAGE;
  const ending = ([completed, turns], side) =>
    make("span", `badge ${completed ? "good" : "bad"}`, `${group.names[side]}: ${completed ? "completed" : "failed"}, ${plural(turns, "turn")}`);
  list.replaceChildren(...pairs.slice(first, first + PAGE).map(pair =>
    link("row", address(group, show, pair.trial), pair === pairs[at],
      make("span", "name", pair.trial ? `Trial ${number(pair.trial)}` : "Control", " ", make("span", "note", pair.instance)),
      pair.ends.map(ending), pair.repeated > 0 && make("span", "badge bad", "repeated write"),
      pair.outcome in LEFT_OUT && make("span", "badge warn", LEFT_OUT[pair.outcome]))));
  const current = list.querySelector("[aria-current]");
  if (current) list.scrollTop = current.offsetTop - list.clientHeight / 3;
  const starts = pairs.length > PAGE ? pairs.filter((_, index) => index % PAGE === 0) : [];
  const pager = make("select", "", starts.map((pair, page) => new Option(
    `Pairs ${number(page * PAGE + 1)} to ${number(Math.min((page + 1) * PAGE, pairs.length))} of ${number(pairs.length)}`,
    address(group, show, pair.trial), false, page * PAGE === first)));
  pager.ariaLabel = "Page";
  pager.onchange = () => { location.hash = pager.value; };
  pages.replaceChildren(pairs.length ? starts.length ? pager : "" : "No pair has this outcome.");
}

function render(hash) {
  const wanted = new URLSearchParams(hash.slice(1));
  const group = data.groups.find(each => each.key === wanted.get("pairs")) ?? data.groups[0];
  const show = Object.hasOwn(group.filters, wanted.get("show")) ? wanted.get("show") : "";
  const pairs = matching(group, show);
  const at = Math.max(0, pairs.findIndex(pair => pair.trial === Number(wanted.get("trial"))));
  select.value = group.key;
  filters.replaceChildren(...Object.entries({"": "all", ...group.filters}).flatMap(([key, name]) => {
    const count = matching(group, key).length;
    const offered = key === show || (count && !["flipped", "left", "right"].includes(key));
    return offered ? [link("chip", address(group, key), key === show, name, " ", make("b", "", number(count)))] : [];
  }));
  showList(group, show, pairs, at);
  if (pairs.length) showPair(group, show, pairs, at); else article.replaceChildren();
}

const namesPairs = () => location.hash.startsWith("#pairs=");
for (const question of new Set(data.groups.map(group => group.question))) {
  const options = data.groups.filter(group => group.question === question).map(group => new Option(group.label, group.key));
  select.append(Object.assign(make("optgroup", "", options), {label: question}));
}
select.onchange = () => { location.hash = `pairs=${select.value}`; };
addEventListener("hashchange", () => {
  if (!namesPairs()) return;
  render(location.hash);
  const {top, bottom} = browser.getBoundingClientRect();
  if (top > innerHeight / 2 || bottom < innerHeight / 2) browser.scrollIntoView();
});
addEventListener("click", ({target}) => {  // A link to the address that the page already has changes nothing.
  if (target.closest("a")?.getAttribute("href") === location.hash && namesPairs() && !browser.contains(target)) {
    browser.scrollIntoView();
  }
});
render(namesPairs() ? location.hash : data.start);
if (namesPairs()) browser.scrollIntoView();
}
