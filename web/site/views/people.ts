// Who acts in "Hands on": anyone whom the scenario names, or a person who is added here.
import { field, fill, form, h, input, option } from "../dom";
import { edit } from "../scenario";
import { state, watch } from "../store";
import { attempt } from "../tasks";

const USER_NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.@-]{0,63}$/u;

export function people(tell: (text: string) => void) {
  const actor = h("select");
  const name = input({ required: true });
  const account = h("select");
  const accountField = field("Joins account", account);
  /** A person in no account is in the scenario's text only once they have submitted a job. */
  const added = new Set<string>();

  const list = (chosen = actor.value) => {
    const known = state.overview?.people ?? [];
    const others = [...added].filter((name) => known.every((person) => person.name !== name));
    fill(
      actor,
      ...known.map(({ name, role }) => option(name, role ? `${name} (${role})` : name)),
      ...others.map((name) => option(name)),
    );
    if ([...actor.options].some(({ value }) => value === chosen)) actor.value = chosen;
  };
  const add = async () => {
    const [user, joins] = [name.value.trim(), account.value];
    if (!USER_NAME.test(user))
      throw new Error("Write a name as for a login, such as eve or eve.lee, with no spaces.");
    if (joins) await edit({ kind: "member", user, account: joins });
    else added.add(user);
    list(user);
    name.value = "";
    tell(`You now act as ${user}${joins && `, who is in ${joins}`}. Add a job for them.`);
  };
  watch(["key"], () => added.clear());
  watch(["overview"], () => {
    const accounts = state.overview?.accounts ?? [];
    const chosen = account.value;
    fill(account, option("", "none"), ...accounts.map((name) => option(name)));
    if (accounts.includes(chosen)) account.value = chosen;
    accountField.hidden = accounts.length === 0;
    list();
  });
  watch(["key"], () => list(state.lesson?.task.match(/You are (\p{L}+)/u)?.[1]?.toLowerCase()));
  const fields = form(
    { class: "row fields" },
    () => attempt("Nobody was added.", add),
    field("New person", name),
    accountField,
    h("button", {}, "Add person"),
  );
  return { actor, newcomer: h("details", {}, h("summary", {}, "Add a person"), fields) };
}
