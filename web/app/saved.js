// What this browser keeps across reloads. Where it refuses, a value lasts as long as the page.

/** @type {Map<string, unknown>} */
const unsaved = new Map();

/** @param {string} key @returns {any} */
export function recall(key) {
  try {
    return unsaved.has(key) ? unsaved.get(key) : (JSON.parse(localStorage.getItem(key) ?? "null") ?? undefined);
  } catch {
    return undefined;
  }
}

/** @param {string} key @param {unknown} [value] With none, the key is forgotten. */
export function remember(key, value) {
  unsaved.delete(key);
  try {
    if (value === undefined) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(value));
  } catch {
    unsaved.set(key, value);
  }
}

/** @param {string} prefix */
export function keysFrom(prefix) {
  return [...Object.keys(localStorage), ...unsaved.keys()].filter((key) => key.startsWith(prefix));
}

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/**
 * For files, which are too large for `localStorage`.
 * @param {(files: IDBObjectStore) => IDBRequest} use @returns {Promise<any>} The request's result, once it is committed.
 */
export async function withFiles(use) {
  database ??= new Promise((opened, failed) => {
    const request = indexedDB.open("greenroom");
    request.onupgradeneeded = () => request.result.createObjectStore("files");
    request.onsuccess = () => opened(request.result);
    request.onerror = () => failed(request.error);
  });
  const transaction = (await database).transaction("files", "readwrite");
  const request = use(transaction.objectStore("files"));
  return new Promise((done, failed) => {
    transaction.oncomplete = () => done(request.result);
    transaction.onabort = () => failed(transaction.error);
  });
}
