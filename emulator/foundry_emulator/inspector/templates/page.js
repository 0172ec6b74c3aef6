const one = (selector) => document.querySelector(selector);
const token = new URLSearchParams(location.search).get("token");

async function control(call, body) {
  const [method, path] = call.split(" ");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  try {
    const reply = await fetch(document.body.dataset.controls + path, { method, headers, body });
    if (!reply.ok) throw new Error((await reply.json()).error.message);
    if (path === "/reset") location.search = new URLSearchParams(token ? { token } : {});
    else location.reload();
  } catch (error) {
    one("#problem").textContent = error instanceof TypeError ? "The emulator does not answer." : error.message;
    one("#problem").hidden = false;
  }
}

function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

for (const button of document.querySelectorAll("[data-call]")) {
  const { call, body, confirm: question } = button.dataset;
  button.addEventListener("click", () => (!question || confirm(question)) && control(call, body));
}

for (const form of document.querySelectorAll("[data-view]")) {
  onSubmit(form, () => {
    const query = new URLSearchParams(form.dataset.view);
    for (const [name, value] of new FormData(form)) query.set(name, value);
    location.search = query;
  });
}

onSubmit(one("#set-clock"), () => {
  control("POST /clock", JSON.stringify({ set: one("#set-clock input").valueAsNumber / 1000 }));
});

const example = one("#arm select");
const rule = one("#arm textarea");
example.addEventListener("change", () => (rule.value = example.value));
rule.value = example.value;
onSubmit(one("#arm"), () => control("POST /faults", rule.value));

for (const chosen of document.querySelectorAll(".chosen")) chosen.scrollIntoView({ block: "nearest" });
