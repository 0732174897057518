// A report's controls and tooltips. report/controls.py made every answer, and this script only looks one up.
"use strict";
const rounded = (value) => value.toLocaleString("en", value >= 99.95
  ? { maximumFractionDigits: 0, roundingMode: "halfEven" } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

// A node is the place of a fork, or for a leaf, minus one minus its place.
function findLeaf(tree, root, asked) {
  let node = root;
  while (node >= 0) {
    const [question, ifYes, ifNo] = tree.forks[node];
    const [arm, figures] = tree.questions[question];
    const isChosen = arm === null || asked.arms[arm];
    const isWithin = asked.limits.every((limit, key) => limit === null || figures[key] <= limit);
    node = isChosen && isWithin ? ifYes : ifNo;
  }
  return tree.leaves[-1 - node];
}

const isValid = (asked) => [...asked.limits, asked.price].every((value) => value === null || value > 0);

// The stored answer for a demand that is not the study's own, or the words for why the page has none.
function findForDemand(data, asked) {
  const { demand, words } = data;
  if (!(asked.demand > 0) || (demand.isWhole && !Number.isInteger(asked.demand))) return words.invalidDemand;
  const hasOwnLimits = asked.limits.every((limit, key) => limit === data.limits[key].value);
  if (!demand.followsLimits && !hasOwnLimits) return words.demandNeedsOwnLimits;
  if (!demand.followsArms && asked.arms.includes(false)) return words.demandNeedsAllArms;
  const limits = demand.followsLimits ? asked.limits : [];
  const span = findLeaf(demand, demand.roots[asked.scope], { ...asked, limits }).find(([most]) => asked.demand <= most);
  return span ? demand.answers[span[1]] : words.demandTooLarge;
}

// `asked` has the place of a scope, whether each arm is ticked, and each limit, the price and the demand, or null.
function lookUp(data, asked) {
  if (!isValid(asked)) return { headline: data.words.invalid };
  if (!asked.arms.includes(true)) return { headline: data.words.noArm };
  const isOwnDemand = asked.demand === (data.demand?.value ?? null);
  const found = isOwnDemand ? findLeaf(data, data.scopes[asked.scope].root, asked) : findForDemand(data, asked);
  if (typeof found === "string") return { headline: found };
  const [headline, margin, leaders, point, cost, monthlyCost] = found;
  const text = (places) => places.map((place) => data.sentences[place]).join(". ");
  const priced = (cost) => (cost && asked.price ? text(cost[0]) + rounded(cost[1] * asked.price) + text(cost[2]) : "");
  const holdsLimit = (range, key) => range && asked.limits[key] !== null
    && range[0] <= asked.limits[key] && asked.limits[key] <= range[1];
  const closeCalls = (data.closeCalls[point] ?? []).filter((call) => asked.arms[call.arm] && call.ranges.some(holdsLimit));
  const withFlags = (arm, flags) => ({ ...arm, deploy: arm.deploy && arm.deploy + text(flags) });
  const commands = (kind) => leaders.map(([place, flags]) => withFlags(data.arms[place], flags)).filter((arm) => arm[kind])
    .map((arm) => (leaders.length > 1 ? `# ${arm.name}\n` : "") + arm[kind]).join("\n\n");
  return {
    leaders: leaders.map(([place]) => data.arms[place].name),
    headline: `${text(headline)} ${priced(monthlyCost)}`.trimEnd(),
    margin: text(margin),
    closeCalls: closeCalls.map((call) => call.text).join(" "),
    cost: priced(cost),
    deployLabel: commands("deploy") && data.words.deployLabel,
    deploy: commands("deploy"),
    commandLabel: commands("command") && data.words.commandLabel,
    command: commands("command"),
  };
}

function say(element, text) {
  element.textContent = text ?? "";
  element.hidden = !text;
}

// Shows or hides each piece of the page by its tag, which report/tags.py describes.
function follow(data, asked, answer, changed) {
  const all = (selector) => document.querySelectorAll(selector);
  const unticked = new Set(data.arms.filter((_, place) => !asked.arms[place]).map((arm) => arm.name));
  const hasChanged = (controls = "") => controls.split(" ").some((control) => changed[control]);
  const sloWord = (cell) => (isValid(asked) ? findLeaf(data.slo, data.slo.roots[cell], asked) : "");
  for (const piece of all("[data-arm], [data-lengths], [data-needs]")) {
    const { arm, lengths, needs, ifMissed } = piece.dataset;
    const hasOtherLengths = changed.lengths && lengths !== undefined && lengths !== data.scopes[asked.scope].name;
    const isMissed = ifMissed !== undefined && sloWord(ifMissed) === data.words.missed;
    piece.classList.toggle("off", unticked.has(arm) || hasOtherLengths || hasChanged(needs) || (ifMissed !== undefined && !isMissed));
    piece.classList.toggle("missed", isMissed);
    const leads = answer.leaders?.includes(arm) ?? false;
    piece.classList.toggle("leads", leads);
    piece.classList.toggle("trails", !leads && arm !== undefined);
  }
  for (const note of all("[data-instead]")) say(note, hasChanged(note.dataset.instead) ? data.words.hidden : "");
  for (const cell of all("[data-slo]")) cell.textContent = sloWord(cell.dataset.slo);
  const echoes = { ...answer, changed: hasChanged("arms limits lengths demand") ? data.words.changed : "" };
  for (const echo of all("[data-echo]")) say(echo, echoes[echo.dataset.echo]);
}

for (const form of document.querySelectorAll(".ask form")) {
  const data = JSON.parse(form.querySelector("script").textContent);
  const all = (selector) => [...form.querySelectorAll(selector)];
  const number = (input) => (input.value === "" && !input.validity.badInput ? null : input.valueAsNumber);
  const update = (event) => {
    for (const row of all(".limit")) {
      const [box, slider] = row.querySelectorAll("input");
      if (slider === event?.target) box.value = Number((10 ** slider.value).toPrecision(3));
      else slider.value = number(box) > 0 ? Math.log10(number(box)) : slider.max;
    }
    const boxes = all("input[type=checkbox]");
    const asked = {
      scope: form.elements.lengths?.selectedIndex ?? 0,
      arms: data.arms.map((_, place) => boxes[place]?.checked ?? true),
      limits: all(".limit input[type=number]").map(number),
      price: form.elements.price ? number(form.elements.price) : null,
      demand: form.elements.demand ? number(form.elements.demand) : null,
    };
    const answer = lookUp(data, asked);
    for (const part of all("[data-part]")) say(part, answer[part.dataset.part]);
    // The user's own notebook may show several runs, and a tag does not say of which it is.
    if (!event || document.querySelectorAll(".answer").length > 1) return;
    const top = form.getBoundingClientRect().top;
    const isMoved = (input) => input.value !== input.defaultValue;
    follow(data, asked, answer, {
      arms: asked.arms.includes(false),
      limits: all(".limit input[type=number]").some(isMoved),
      lengths: asked.scope > 0,
      demand: all("[name=demand]").some(isMoved),
      price: all("[name=price]").some(isMoved),
    });
    scrollBy(0, form.getBoundingClientRect().top - top); // the controls stay under the pointer
  };
  form.addEventListener("input", update);
  form.elements.restore.addEventListener("click", (event) => {
    form.reset();
    update(event);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.parentElement.style.display = "";
  update();
}

const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", role: "tooltip", hidden: true });
document.body.append(tooltip);
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    // Points may overlap, so every one under the pointer is listed.
    const spots = document.elementsFromPoint(event.clientX, event.clientY).filter((element) => element.matches(".spot"));
    tooltip.textContent = spots.slice(0, 6).map((spot) => spot.textContent).join("\n\n");
    tooltip.hidden = !spots.length;
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
    tooltip.style.left = `${scrollX + Math.max(4, Math.min(event.clientX + 12, room))}px`;
    tooltip.style.top = `${event.pageY + 16}px`;
  });
}
