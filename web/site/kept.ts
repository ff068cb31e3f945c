// Small values that outlast the page, in localStorage. They are read afresh each time, since another
// tab may have changed them.

/** The values that the browser refused. They last as long as the page. */
const refused = new Map<string, string>();

export function kept(key: string): string | null {
  try {
    return refused.get(key) ?? localStorage.getItem(key);
  } catch {
    return null;
  }
}

export function keep(key: string, value: string): void {
  try {
    localStorage.setItem(key, value);
    refused.delete(key);
  } catch {
    refused.set(key, value);
  }
}

export const allIsKept = () => refused.size === 0;

/** A kept object, or an empty one if there is none or it is damaged. */
export function keptRecord<T>(key: string): Record<string, T> {
  try {
    return { ...JSON.parse(kept(key) ?? "{}") };
  } catch {
    return {};
  }
}

export function keepEntry<T>(key: string, name: string, value: T | undefined): void {
  keep(key, JSON.stringify({ ...keptRecord(key), [name]: value }));
}
