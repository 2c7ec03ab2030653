// The address holds the whole state, so that every pair has a link. Text goes in as text nodes only.
{
const data = JSON.parse(document.getElementById("pairs-data").textContent);
const [browser, select, search, filters, list, pages, article] =
  ["browser", "group", "case", "filters", "list", "pages", "pair"].map(id => document.getElementById(id));
const PAGE = 50;
const LEFT_OUT = {
  void: ["void", "The provider or the task's set-up failed, so this pair is in no figure."],
  not_fired: ["fault not fired", "The fault never fired, so this pair is in no figure."],
  aside: ["set aside", "This pair is not counted: it picked a scan's cell, could not be judged, or came after the run had decided."],
};
for (const group of data.groups) {
  group.pairs = group.pairs.map(([trial, instance, kind, transcript]) => {
    const [tags, ends] = data.kinds[kind];
    return {trial, instance, tags, ends, transcript, out: LEFT_OUT[tags[0]]};
  });
}

const make = (tag, className, ...children) => {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
};
const number = value => value.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
// `state` has the address's keys: the group's as `pairs`, and `show`, `case`, `trials` and `trial`.
const address = state => "#" + new URLSearchParams(Object.entries(state).filter(([, value]) => value));
function matching(group, {show, case: name, trials}) {
  const numbers = trials?.split(" ").map(Number);
  const pairs = group.pairs.filter(pair => numbers?.includes(pair.trial) ?? (show ? pair.tags.includes(show) : !pair.out));
  if (!name) return pairs;
  const exact = group.pairs.some(pair => pair.instance === name);
  return pairs.filter(pair => exact ? pair.instance === name : pair.instance.toLowerCase().includes(name.toLowerCase()));
}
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
    const earned = / (WRITE|CALL|ANSWER|UNDONE)$/.test(label);
    return make("p", `${code ? "code" : ""} ${tone} ${earned ? "earned" : ""}`, badge, label && " ", text);
  });
  return make("div", "turn", make("h4", heading[1], name && make("span", "side", name), heading[0]), shown);
}

function showPair(group, state, pairs, at) {
  const pair = pairs[at];
  const [sharedTurns, shared, rows] = data.transcripts[pair.transcript];
  const step = (to, text) => pairs[to] && link("step", address({...state, trial: pairs[to].trial}), false, text);
  const title = pair.trial ? `Trial ${number(pair.trial)}${pair.instance && ` (${pair.instance})`}` : group.label;
  const prefix = make("details", "shared",
    make("summary", "", `The prompt and ${plural(sharedTurns, "shared turn")}`), shared.map(cell => turn(cell)));
  prefix.open = shared.slice(1).some(cell => data.cells[cell].some(line => data.lines[line][2] === "User:"));
  const sides = make("div", "sides", group.names.map(name => make("div", "arm", name)),
    rows.flatMap(row => row.map((cell, side) => turn(cell, group.names[side]))));
  sides.style.setProperty("--sides", group.names.length);
  const others = data.groups.filter(other => other !== group && pair.trial && other.place === group.place
    && (other.fault === group.fault || other.fault === "none") && other.arms.includes(group.arms.at(-1))
    && other.pairs.some(each => each.trial === pair.trial));
  article.replaceChildren(make("div", "pair",
    make("header", "", link("name", address({pairs: group.key, trial: pair.trial}), false, title), step(at - 1, "Previous"), step(at + 1, "Next")),
    pair.out && make("p", "callout warn", pair.out[1]),
    shared.length > 0 && prefix, sides,
    make("footer", "note",
      others.length > 0 && make("p", "", "Also in this trial: ",
        others.map(other => link("other", address({pairs: other.key, trial: pair.trial}), false, other.label))),
      make("pre", "", `${group.command}${pair.trial ? ` --trial ${pair.trial}` : ""} --full`))));
}

function showList(group, state, pairs, at) {
  const first = at - at % PAGE;
  const ending = ([ended, tone, turns], side) =>
    make("span", `badge ${tone}`, `${group.names[side]}: ${ended}, ${plural(turns, "turn")}`);
  list.replaceChildren(...pairs.slice(first, first + PAGE).map(pair =>
    link("row", address({...state, trial: pair.trial}), pair === pairs[at],
      make("span", "name", pair.trial ? `Trial ${number(pair.trial)}` : "Control", " ", make("span", "note", pair.instance)),
      pair.ends.map(ending), pair.out && make("span", "badge warn", pair.out[0]))));
  const current = list.querySelector("[aria-current]");
  if (current) list.scrollTop = current.offsetTop - list.clientHeight / 3;
  const starts = pairs.length > PAGE ? pairs.filter((_, index) => index % PAGE === 0) : [];
  const pager = make("select", "", starts.map((pair, page) => new Option(
    `Pairs ${number(page * PAGE + 1)} to ${number(Math.min((page + 1) * PAGE, pairs.length))} of ${number(pairs.length)}`,
    address({...state, trial: pair.trial}), false, page * PAGE === first)));
  pager.ariaLabel = "Page";
  pager.onchange = () => { location.hash = pager.value; };
  pages.replaceChildren(starts.length ? pager : "");
}

function render(hash) {
  const {trial, ...state} = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const named = data.groups.find(each => each.key === state.pairs), group = named ?? data.groups[0];
  const missing = !named && state.pairs;
  const isWanted = pair => pair.trial === Number(trial);
  state.pairs = group.key;
  if (!state.show && !state.trials && (trial ? group.pairs.find(isWanted)?.out : group.pairs.every(pair => pair.out))) state.show = "out";
  const pairs = missing ? [] : matching(group, state), at = trial ? pairs.findIndex(isWanted) : 0;
  const chosen = state.trials ? "finding" : state.show ?? "";
  const names = {"": "counted", ...group.filters};
  if (!Object.hasOwn(names, chosen)) names[chosen] = state.trials ? "of this finding" : group.linked?.[chosen] ?? chosen;
  select.value = group.key;
  search.hidden = !group.pairs.some(pair => pair.instance);
  if (document.activeElement !== search) search.value = state.case ?? "";
  filters.replaceChildren(...Object.entries(names).flatMap(([show, name]) => {
    const own = show === chosen ? state : {pairs: group.key, show, case: state.case}, count = matching(group, own).length;
    return count || show === chosen ? [link("chip", address(own), show === chosen, name, " ", make("b", "", number(count)))] : [];
  }));
  showList(group, state, pairs, Math.max(at, 0));
  if (pairs[at]) return showPair(group, state, pairs, at);
  const what = missing ? `no pairs named “${missing}”` : trial ? `no such pair in trial ${trial}` : "no such pair";
  article.replaceChildren(make("p", "callout warn", `This report has ${what}.`));
}

const namesPairs = () => location.hash.startsWith("#pairs=");
for (const question of new Set(data.groups.map(group => group.question))) {
  const options = data.groups.filter(group => group.question === question).map(group => new Option(group.label, group.key));
  select.append(Object.assign(make("optgroup", "", options), {label: question}));
}
select.onchange = () => { location.hash = `pairs=${select.value}`; };
search.oninput = () => {
  const wanted = namesPairs() ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : {};
  location.replace(address({pairs: select.value, show: wanted.show, case: search.value.trim()}));
};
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
