SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.attachments (
    conversation text NOT NULL,
    id text NOT NULL,
    content text NOT NULL
);
CREATE TABLE public.audit (
    id text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.bulletins (
    number bigint NOT NULL,
    body text NOT NULL
);
ALTER TABLE public.bulletins ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.bulletins_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.checkpoints (
    conversation text NOT NULL,
    number bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.conversations (
    id text NOT NULL,
    owner text NOT NULL,
    client_key text,
    updated_at bigint NOT NULL,
    body text NOT NULL,
    parent text
);
CREATE TABLE public.decisions (
    request text NOT NULL,
    owner text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.grants (
    id text NOT NULL,
    digest text NOT NULL,
    grantor text NOT NULL,
    conversation text,
    body text NOT NULL
);
CREATE TABLE public.holds (
    id text NOT NULL,
    number bigint NOT NULL,
    node text DEFAULT current_setting('greenroom.node'::text),
    line text NOT NULL,
    weight bigint NOT NULL,
    taken timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    is_open boolean DEFAULT true NOT NULL
);
ALTER TABLE public.holds ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.holds_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.identities (
    identity text NOT NULL,
    person text NOT NULL
);
CREATE TABLE public.leases (
    conversation text NOT NULL,
    node text DEFAULT current_setting('greenroom.node'::text) NOT NULL
);
CREATE TABLE public.members (
    conversation text NOT NULL,
    member text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.messages (
    conversation text NOT NULL,
    id text NOT NULL,
    parent text,
    is_open bigint NOT NULL,
    idempotency_key text,
    body text NOT NULL
);
CREATE TABLE public.nodes (
    id text NOT NULL,
    seen timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    commits bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.pending (
    id text NOT NULL,
    conversation text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.providers (
    id text NOT NULL,
    sealed text NOT NULL
);
CREATE TABLE public.search_entries (
    number bigint NOT NULL,
    conversation text NOT NULL,
    answer text,
    terms smallint[]
)
WITH (toast_tuple_target='8160');
ALTER TABLE public.search_entries ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.search_entries_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.titled_sessions (
    conversation text NOT NULL,
    session text NOT NULL
);
CREATE TABLE public.tokens (
    id text NOT NULL,
    holder text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.usage (
    day text NOT NULL,
    person text NOT NULL,
    provider text NOT NULL,
    model text NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    estimated bigint NOT NULL
);
CREATE TABLE public.users (
    id text NOT NULL,
    preferences text DEFAULT '{}'::text NOT NULL,
    body text
);
INSERT INTO public._sqlx_migrations VALUES (1, 'conversations', '2027-01-04 15:34:54.066916+00', true, '\x894a5089ad11b33c39f350c33b0523a1276ebadc401a1741dd33f230d7baec33259e5f874bc6467b1984c447fc28712e', 50462084);
INSERT INTO public._sqlx_migrations VALUES (2, 'agents', '2027-01-04 15:34:54.121437+00', true, '\x7e09eb1a285873f2cb8c7469b8f424d631f006e8997085c49b5baac9169deea2cc90c179d3ce51e7ce3f458f21c552a9', 39089897);
INSERT INTO public._sqlx_migrations VALUES (3, 'history', '2027-01-04 15:34:54.165369+00', true, '\xcc0eb40bee70eeb359c6d5e98f23d4925fd23f7984074c2b1f5d3604043c3224dfc038a4af5a7707339fff4b24509465', 8398791);
INSERT INTO public._sqlx_migrations VALUES (4, 'search', '2027-01-04 15:34:54.174871+00', true, '\xa18a8e1aa0e979713494ed74c43fa2928dfdd71b9e5fcfedf69cbc2a4565f0d1011ae7eea9378d37c2140dce9de183eb', 12236594);
INSERT INTO public._sqlx_migrations VALUES (5, 'people', '2027-01-04 15:34:54.189363+00', true, '\x6cae14106b8d1d8ba7786f65bbb98291533ec8d918684dbbf92ed00eb6892ac03951ea3f733dcdb8d82d2dcd9c2e5ffb', 36081506);
INSERT INTO public._sqlx_migrations VALUES (6, 'usage', '2027-01-04 15:34:54.229387+00', true, '\xbdb81f047312c6b78a7e497d5ae089df5f8aa73ed53019ffe07fb952e2df5120c6afe69c12df948219531e90b6695dcb', 11970557);
INSERT INTO public._sqlx_migrations VALUES (7, 'sign-in and providers', '2027-01-04 15:34:54.245364+00', true, '\x3736ab60766b5c3b64944aa0fd354f05b19c898a81eafd2544ed6557b0b9f9e8383336a34a75d97c5608a9bea0c582c3', 9623463);
INSERT INTO public._sqlx_migrations VALUES (8, 'nodes', '2027-01-04 15:34:54.2574+00', true, '\xf3cf8e757007d52f8279c9aa32ac564df77064996dacb0fb1310123e8a0e9143cf31fc6d6cd667460c9ad604f937ab67', 49628935);
INSERT INTO public.attachments VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNVAPEWP84SE41M13N3N', '"Dredge in May."');
INSERT INTO public.attachments VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNVAFKFXEXSE314H725A', '"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC"');
INSERT INTO public.attachments VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDNVAPEWP84SE41M13N3N', '"Dredge in May."');
INSERT INTO public.attachments VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDNVAFKFXEXSE314H725A', '"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC"');
INSERT INTO public.attachments VALUES ('01MBGNDPGVQCMM80BXFX3WYAB7', '01MBGNDPGV27G1BWZE35PRJ11J', '"Earlier you wrote this reply:\n\nt1 t2 t3 t4.\n\nMy question is about this part of it:\n\n> t2"');
INSERT INTO public.attachments VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDPKN3DM0GYGH3PMT1PT5', '"For the next message."');
INSERT INTO public.audit VALUES ('01MBGNDNR3XXHPS6ZDCGK6BPT4', '{"at":1799076894467,"by":"owner","act":"user_added","subject":"ana","detail":"ana: member in [\"crew\"]"}');
INSERT INTO public.audit VALUES ('01MBGNDNRKKDG6CZYD032VCJ64', '{"at":1799076894483,"by":"owner","act":"user_added","subject":"ben","detail":"ben: member in [\"crew\"]"}');
INSERT INTO public.audit VALUES ('01MBGNDNRVANN397SSCXAHDK0B', '{"at":1799076894491,"by":"owner","act":"user_added","subject":"cy","detail":"cy: member in [\"crew\"]"}');
INSERT INTO public.audit VALUES ('01MBGNDNS2P24493CBMSDW0VWA', '{"at":1799076894498,"by":"owner","act":"user_added","subject":"gone","detail":"gone: member in [\"crew\"]"}');
INSERT INTO public.audit VALUES ('01MBGNDNS9H5H9NYHC9GTJ3V0S', '{"at":1799076894505,"by":"owner","act":"user_removed","subject":"gone","detail":"gone"}');
INSERT INTO public.audit VALUES ('01MBGNDNSK8MQT24EYSYMCDAMZ', '{"at":1799076894515,"by":"owner","act":"user_changed","subject":"ben","detail":"ben: member in [\"crew\"], with the limits {\"concurrent_turns\":null,\"tokens\":null,\"turns_per_minute\":100}"}');
INSERT INTO public.audit VALUES ('01MBGNDNSZGCXW56VBHCFAS14N', '{"at":1799076894526,"by":"owner","act":"provider_set","subject":"added","detail":"chat at https://added.invalid"}');
INSERT INTO public.audit VALUES ('01MBGNDNT91WC5R47EGZW2MY9Q', '{"at":1799076894537,"by":"ana","act":"token_made","subject":"ana","detail":"laptop"}');
INSERT INTO public.audit VALUES ('01MBGNDPBS6T4GWDETE0GP9YKA', '{"at":1799076895097,"by":"ana","act":"shared","subject":"01MBGNDNTX28PKY9V5143BCR6X","detail":"ben as writer"}');
INSERT INTO public.audit VALUES ('01MBGNDPVNDFVT3T892YYMDGWJ', '{"at":1799076895605,"by":"ana","act":"shared","subject":"01MBGNDPV03XPFSMM0RP7WHXPY","detail":"ben as approver"}');
INSERT INTO public.audit VALUES ('01MBGNDQ0V6E9YWQT5XRPNH5S1', '{"at":1799076895761,"by":null,"act":"decided","subject":"01MBGNDPV03XPFSMM0RP7WHXPY","detail":"denied by the rule \"rm scratch-2\", for ana on agent: rm scratch-2"}');
INSERT INTO public.audit VALUES ('01MBGNDQ2D3GVC80F8RG51SNWN', '{"at":1799076895812,"by":"ben","act":"decided","subject":"01MBGNDPV03XPFSMM0RP7WHXPY","detail":"allowed once, for ana on agent: rm scratch-1"}');
INSERT INTO public.audit VALUES ('01MBGNDQBVD2JNXJDHR0ZJH9Q4', '{"at":1799076896119,"by":"ana","act":"decided","subject":"01MBGNDPV03XPFSMM0RP7WHXPY","detail":"allowed always, for ana on agent: rm scratch-1"}');
INSERT INTO public.audit VALUES ('01MBGNDQEBT22P2HNZKCA73Z12', '{"at":1799076896197,"by":"ana","act":"decided","subject":"01MBGNDPV03XPFSMM0RP7WHXPY","detail":"allowed always by a grant, for ana on agent: rm scratch-1"}');
INSERT INTO public.checkpoints VALUES ('01MBGNDSQSDNS3H7AYVTV8FD9J', 1, '[{"type":"tool","id":"step_01MBGNDSR5R7E09M9FFMB4H69G","name":"shell","status":"running","preview":"rm scratch-1"}]');
INSERT INTO public.checkpoints VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', 1, '[{"type":"reasoning","text":"r1 r2 "},{"type":"text","text":"t1 "}]');
INSERT INTO public.checkpoints VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', 2, '[{"type":"text","text":"t2 t3 "}]');
INSERT INTO public.conversations VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', 'ana', NULL, 1799076895186, '{"id":"01MBGNDPE9MFF2RDQH1KM3V92Q","owner":"ana","key":null,"title":"Lighthouse","provider":"sim","model":"sim","thinking":"omit","instructions":"Be brief.","head":"01MBGNDPEJN1N8PZ1ZWZWJYDSZ","epoch":1,"updated_at":1799076895186}', NULL);
INSERT INTO public.conversations VALUES ('01MBGNDPGVQCMM80BXFX3WYAB7', 'ana', NULL, 1799076895268, '{"id":"01MBGNDPGVQCMM80BXFX3WYAB7","owner":"ana","key":null,"title":"tokens=1 only in the thread","provider":"sim","model":"sim","thinking":"omit","instructions":null,"head":"01MBGNDPH4S5QF9NC09RCDCWCM","epoch":1,"updated_at":1799076895268,"parent":"01MBGNDNTX28PKY9V5143BCR6X","about":"01MBGNDNVAQQ4QGZQNXN38C5AP","shared":true}', '01MBGNDNTX28PKY9V5143BCR6X');
INSERT INTO public.conversations VALUES ('01MBGNDNTX28PKY9V5143BCR6X', 'ana', '"tab-1"', 1799076895108, '{"id":"01MBGNDNTX28PKY9V5143BCR6X","owner":"ana","key":"tab-1","title":"Lighthouse","provider":"sim","model":"sim","thinking":"omit","instructions":"Be brief.","head":"01MBGNDPC49W1E7WF326S5BJ9S","epoch":1,"updated_at":1799076895108,"shared":true,"attached":{"items":[{"id":"01MBGNDPKN3DM0GYGH3PMT1PT5","kind":"page","title":"Waiting","size":21,"digest":"5bc5519a778a97ec"}]},"versions":[["01MBGNDNZAC957E95VZ09H6JB0","01MBGNDP2Z9C67QXGES4F91GXH","01MBGNDP5C7M6NCGCXKTE1EW5E"]]}', NULL);
INSERT INTO public.conversations VALUES ('01MBGNDPKT6KX24E78K05Z1YAJ', 'ana', NULL, 1799076895362, '{"id":"01MBGNDPKT6KX24E78K05Z1YAJ","owner":"ana","key":null,"title":"reasoning=2 tokens=4 truncate=2","provider":"sim","model":"sim","thinking":"inline","instructions":null,"head":"01MBGNDPM2978V934SMH18XWY3","epoch":1,"updated_at":1799076895362}', NULL);
INSERT INTO public.conversations VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', 'ana', NULL, 1799076896186, '{"id":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","key":null,"title":"tool=2 tokens=2","provider":"agent","model":"default","thinking":"omit","instructions":null,"sessions":{"agent":{"id":"ses_01MBGNDPW92BKHE6EK0Z6199KB","resume":"opencode attach http://127.0.0.1:45437 --session ses_01MBGNDPW92BKHE6EK0Z6199KB","cwd":null,"run":null,"briefing":"e01651be4e974160","last_turn":"01MBGNDQDTBJ7RE6B43S6RSEDP"}},"head":"01MBGNDQDTDE32VH8SAVE6GB1J","epoch":1,"updated_at":1799076896186,"shared":true}', NULL);
INSERT INTO public.conversations VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', 'cy', NULL, 1799076898547, '{"id":"01MBGNDSQGT1QCYYQR8KGZ6SK4","owner":"cy","key":null,"title":"reasoning=2 tokens=9 fail=stall after=3","provider":"sim","model":"sim","thinking":"omit","instructions":null,"head":"01MBGNDSQK7YFRMEDCPX43KYFN","epoch":1,"updated_at":1799076898547}', NULL);
INSERT INTO public.conversations VALUES ('01MBGNDSQSDNS3H7AYVTV8FD9J', 'cy', NULL, 1799076898556, '{"id":"01MBGNDSQSDNS3H7AYVTV8FD9J","owner":"cy","key":null,"title":"approve=1 tokens=1","provider":"agent","model":"default","thinking":"omit","instructions":null,"sessions":{"agent":{"id":"ses_01MBGNDSR06T74JYD34B5H5230","resume":"opencode attach http://127.0.0.1:45437 --session ses_01MBGNDSR06T74JYD34B5H5230","cwd":null,"run":"","briefing":null,"last_turn":"01MBGNDSQWEMHHB1NDCY3Q246E"}},"head":"01MBGNDSQW72QWZ2YJ2D1MC2F9","epoch":1,"updated_at":1799076898556}', NULL);
INSERT INTO public.decisions VALUES ('01MBGNDQ0CJ6QP8CHZYSJ4DZST', 'ana', '{"request":{"id":"01MBGNDQ0CJ6QP8CHZYSJ4DZST","conversation":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","turn":"01MBGNDPZXV7BT5EX8F1FP6SSE","author":"ana","provider":"agent","ask":{"text":"rm scratch-2","subject":{"kind":"approval","tool":"bash","command":"rm scratch-2","widest":"always"},"patience":{"secs":300,"nanos":0}}},"outcome":"deny","by":null,"at":1799076895761,"grant":null,"rule":"rm scratch-2","answer":null}');
INSERT INTO public.decisions VALUES ('01MBGNDQ0CJ6QP8CHZYSJ4DZSS', 'ana', '{"request":{"id":"01MBGNDQ0CJ6QP8CHZYSJ4DZSS","conversation":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","turn":"01MBGNDPZXV7BT5EX8F1FP6SSE","author":"ana","provider":"agent","ask":{"text":"rm scratch-1","subject":{"kind":"approval","tool":"bash","command":"rm scratch-1","widest":"always"},"patience":{"secs":300,"nanos":0}}},"outcome":"once","by":"ben","at":1799076895812,"grant":null,"answer":null}');
INSERT INTO public.decisions VALUES ('01MBGNDQ5FGW9HJWZQ7WX8JRYQ', 'ana', '{"request":{"id":"01MBGNDQ5FGW9HJWZQ7WX8JRYQ","conversation":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","turn":"01MBGNDQ4Q7T11666M4VRPSMC2","author":"ana","provider":"agent","ask":{"text":"Which colour?","subject":{"kind":"clarification","fields":[{"name":"Colour","text":"Which colour?","choices":["red","blue"],"required":true,"multiple":false}],"outlives_turn":false},"patience":{"secs":300,"nanos":0}}},"outcome":"answered","by":"ana","at":1799076895978,"grant":null,"answer":"blue \u0000"}');
INSERT INTO public.decisions VALUES ('01MBGNDQA54JWXA9ZE99975MK6', 'ana', '{"request":{"id":"01MBGNDQA54JWXA9ZE99975MK6","conversation":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","turn":"01MBGNDQ9VAKSSP8SWYDB3HR0G","author":"ana","provider":"agent","ask":{"text":"rm scratch-1","subject":{"kind":"approval","tool":"bash","command":"rm scratch-1","widest":"always"},"patience":{"secs":300,"nanos":0}}},"outcome":"always","by":"ana","at":1799076896119,"grant":null,"answer":null}');
INSERT INTO public.decisions VALUES ('01MBGNDQE31MDRDRNQRZQRC0PB', 'ana', '{"request":{"id":"01MBGNDQE31MDRDRNQRZQRC0PB","conversation":"01MBGNDPV03XPFSMM0RP7WHXPY","owner":"ana","turn":"01MBGNDQDTBJ7RE6B43S6RSEDP","author":"ana","provider":"agent","ask":{"text":"rm scratch-1","subject":{"kind":"approval","tool":"bash","command":"rm scratch-1","widest":"always"},"patience":{"secs":300,"nanos":0}}},"outcome":"always","by":"ana","at":1799076896197,"grant":"01MBGNDQBQJVJKYXAK6G40FKC6","answer":null}');
INSERT INTO public.grants VALUES ('01MBGNDQBQJVJKYXAK6G40FKC6', 'aeca2ffb92cbe616f42fa8720d4e47c788cf29a67fbfa55ea7e6b57e50d0ed70', 'ana', NULL, '{"id":"01MBGNDQBQJVJKYXAK6G40FKC6","user":"ana","provider":"agent","conversation":null,"author":"ana","tool":"bash","command":"rm scratch-1","created_at":1799076896119}');
INSERT INTO public.members VALUES ('01MBGNDNTX28PKY9V5143BCR6X', 'ben', '{"user":"ben","role":"writer"}');
INSERT INTO public.members VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', 'ben', '{"user":"ben","role":"approver"}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNVAG8T8P6DKGGH57C3Q', NULL, 0, NULL, '{"id":"01MBGNDNVAG8T8P6DKGGH57C3Q","turn":"01MBGNDNVAZTYZQP2F8PVAGM3D","parent":null,"role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"reasoning=3 tokens=4 Zürich 東京 ''quoted'' \u0000"}],"attached":{"items":[{"id":"01MBGNDNVAPEWP84SE41M13N3N","kind":"page","title":"Harbour plan","url":"https://example.com/plan","size":14,"digest":"52e8407c08af7905"},{"id":"01MBGNDNVAFKFXEXSE314H725A","kind":"image","title":"image/png","size":122,"digest":"95dabca3245ecac6"}]}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNVAQQ4QGZQNXN38C5AP', '01MBGNDNVAG8T8P6DKGGH57C3Q', 0, NULL, '{"id":"01MBGNDNVAQQ4QGZQNXN38C5AP","turn":"01MBGNDNVAZTYZQP2F8PVAGM3D","parent":"01MBGNDNVAG8T8P6DKGGH57C3Q","role":"assistant","author":"ana","status":"done","parts":[{"type":"reasoning","text":"r1 r2 r3 "},{"type":"text","text":"t1 t2 t3 t4."}],"provider":"sim","model":"sim","usage":{"input_tokens":48,"output_tokens":7}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNZAC957E95VZ09H6JB0', '01MBGNDNVAQQ4QGZQNXN38C5AP', 0, NULL, '{"id":"01MBGNDNZAC957E95VZ09H6JB0","turn":"01MBGNDNZA9EB5A15ANJJV576Y","parent":"01MBGNDNVAQQ4QGZQNXN38C5AP","role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"tokens=2 an abandoned wording"}]}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNZA2R778EYTJW7QXYX6', '01MBGNDNZAC957E95VZ09H6JB0', 0, NULL, '{"id":"01MBGNDNZA2R778EYTJW7QXYX6","turn":"01MBGNDNZA9EB5A15ANJJV576Y","parent":"01MBGNDNZAC957E95VZ09H6JB0","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1 t2."}],"provider":"sim","model":"sim","usage":{"input_tokens":59,"output_tokens":2}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP2Z9C67QXGES4F91GXH', '01MBGNDNVAQQ4QGZQNXN38C5AP', 0, NULL, '{"id":"01MBGNDP2Z9C67QXGES4F91GXH","turn":"01MBGNDP2ZZ8Z79SE424HW5ZJJ","parent":"01MBGNDNVAQQ4QGZQNXN38C5AP","role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"tokens=2 a better wording"}]}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP2ZY6R30TWCHS1E9KTF', '01MBGNDP2Z9C67QXGES4F91GXH', 0, NULL, '{"id":"01MBGNDP2ZY6R30TWCHS1E9KTF","turn":"01MBGNDP2ZZ8Z79SE424HW5ZJJ","parent":"01MBGNDP2Z9C67QXGES4F91GXH","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1 t2."}],"provider":"sim","model":"sim","usage":{"input_tokens":58,"output_tokens":2}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP5C7M6NCGCXKTE1EW5E', '01MBGNDNVAQQ4QGZQNXN38C5AP', 0, NULL, '{"id":"01MBGNDP5C7M6NCGCXKTE1EW5E","turn":"01MBGNDP5CZEZPX65X434J5RV6","parent":"01MBGNDNVAQQ4QGZQNXN38C5AP","role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"tokens=2 a better wording"}]}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP5CN65V540JDHHRMM1P', '01MBGNDP5C7M6NCGCXKTE1EW5E', 0, NULL, '{"id":"01MBGNDP5CN65V540JDHHRMM1P","turn":"01MBGNDP5CZEZPX65X434J5RV6","parent":"01MBGNDP5C7M6NCGCXKTE1EW5E","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1 t2."}],"provider":"sim","model":"sim","usage":{"input_tokens":58,"output_tokens":2}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP90E1129GX3KWQRT53Y', '01MBGNDP5CN65V540JDHHRMM1P', 0, NULL, '{"id":"01MBGNDP90E1129GX3KWQRT53Y","turn":"01MBGNDP903KSW0968EK803V50","parent":"01MBGNDP5CN65V540JDHHRMM1P","role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"tokens=5 fail=cut after=2"}]}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP90FKZ4V85VH84TFS5J', '01MBGNDP90E1129GX3KWQRT53Y', 0, NULL, '{"id":"01MBGNDP90FKZ4V85VH84TFS5J","turn":"01MBGNDP903KSW0968EK803V50","parent":"01MBGNDP90E1129GX3KWQRT53Y","role":"assistant","author":"ana","status":"failed","parts":[{"type":"text","text":"t1 t2 "}],"provider":"sim","model":"sim","usage":{"input_tokens":67,"output_tokens":2},"error":{"kind":"network","message":"The simulator cut its stream. Check that the provider is running at its `base_url`, then try again."}}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDPC4MWTQBRJV4383MRX8', '01MBGNDP90FKZ4V85VH84TFS5J', 0, NULL, '{"id":"01MBGNDPC4MWTQBRJV4383MRX8","turn":"01MBGNDPC4VDKWCY6KD5Y8SH4V","parent":"01MBGNDP90FKZ4V85VH84TFS5J","role":"user","author":"ben","author_name":"ben","status":"done","parts":[{"type":"text","text":"tokens=1 from a member"}]}');
INSERT INTO public.messages VALUES ('01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDPC49W1E7WF326S5BJ9S', '01MBGNDPC4MWTQBRJV4383MRX8', 0, NULL, '{"id":"01MBGNDPC49W1E7WF326S5BJ9S","turn":"01MBGNDPC4VDKWCY6KD5Y8SH4V","parent":"01MBGNDPC4MWTQBRJV4383MRX8","role":"assistant","author":"ben","status":"done","parts":[{"type":"text","text":"t1."}],"provider":"sim","model":"sim","usage":{"input_tokens":76,"output_tokens":1}}');
INSERT INTO public.messages VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDNVAG8T8P6DKGGH57C3Q', NULL, 0, NULL, '{"id":"01MBGNDNVAG8T8P6DKGGH57C3Q","turn":"01MBGNDNVAZTYZQP2F8PVAGM3D","parent":null,"role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"reasoning=3 tokens=4 Zürich 東京 ''quoted'' \u0000"}],"attached":{"items":[{"id":"01MBGNDNVAPEWP84SE41M13N3N","kind":"page","title":"Harbour plan","url":"https://example.com/plan","size":14,"digest":"52e8407c08af7905"},{"id":"01MBGNDNVAFKFXEXSE314H725A","kind":"image","title":"image/png","size":122,"digest":"95dabca3245ecac6"}]}}');
INSERT INTO public.messages VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDNVAQQ4QGZQNXN38C5AP', '01MBGNDNVAG8T8P6DKGGH57C3Q', 0, NULL, '{"id":"01MBGNDNVAQQ4QGZQNXN38C5AP","turn":"01MBGNDNVAZTYZQP2F8PVAGM3D","parent":"01MBGNDNVAG8T8P6DKGGH57C3Q","role":"assistant","author":"ana","status":"done","parts":[{"type":"reasoning","text":"r1 r2 r3 "},{"type":"text","text":"t1 t2 t3 t4."}],"provider":"sim","model":"sim","usage":{"input_tokens":48,"output_tokens":7}}');
INSERT INTO public.messages VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDPEJKY6X9716WB7AR30X', '01MBGNDNVAQQ4QGZQNXN38C5AP', 0, NULL, '{"id":"01MBGNDPEJKY6X9716WB7AR30X","turn":"01MBGNDPEJ19A18QATNV7DWRWS","parent":"01MBGNDNVAQQ4QGZQNXN38C5AP","role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"tokens=1 only in the fork"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDPEJN1N8PZ1ZWZWJYDSZ', '01MBGNDPEJKY6X9716WB7AR30X', 0, NULL, '{"id":"01MBGNDPEJN1N8PZ1ZWZWJYDSZ","turn":"01MBGNDPEJ19A18QATNV7DWRWS","parent":"01MBGNDPEJKY6X9716WB7AR30X","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1."}],"provider":"sim","model":"sim","usage":{"input_tokens":58,"output_tokens":1}}');
INSERT INTO public.messages VALUES ('01MBGNDPGVQCMM80BXFX3WYAB7', '01MBGNDPH4NBM30XG8ET0KWZ7V', NULL, 0, NULL, '{"id":"01MBGNDPH4NBM30XG8ET0KWZ7V","turn":"01MBGNDPH49V6WNA0N6S6H4RWN","parent":null,"role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"tokens=1 only in the thread"}],"attached":{"items":[{"id":"01MBGNDPGV27G1BWZE35PRJ11J","kind":"quote","title":"t2","size":88,"digest":"67d0bba93c89dc7e"}]}}');
INSERT INTO public.messages VALUES ('01MBGNDPGVQCMM80BXFX3WYAB7', '01MBGNDPH4S5QF9NC09RCDCWCM', '01MBGNDPH4NBM30XG8ET0KWZ7V', 0, NULL, '{"id":"01MBGNDPH4S5QF9NC09RCDCWCM","turn":"01MBGNDPH49V6WNA0N6S6H4RWN","parent":"01MBGNDPH4NBM30XG8ET0KWZ7V","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1."}],"provider":"sim","model":"sim","usage":{"input_tokens":31,"output_tokens":1}}');
INSERT INTO public.messages VALUES ('01MBGNDPKT6KX24E78K05Z1YAJ', '01MBGNDPM27Z75HCK7E827JXKT', NULL, 0, NULL, '{"id":"01MBGNDPM27Z75HCK7E827JXKT","turn":"01MBGNDPM2D8N7DR53ERC1E0YC","parent":null,"role":"user","author":"ana","status":"done","parts":[{"type":"text","text":"reasoning=2 tokens=4 truncate=2"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPKT6KX24E78K05Z1YAJ', '01MBGNDPM2978V934SMH18XWY3', '01MBGNDPM27Z75HCK7E827JXKT', 0, NULL, '{"id":"01MBGNDPM2978V934SMH18XWY3","turn":"01MBGNDPM2D8N7DR53ERC1E0YC","parent":"01MBGNDPM27Z75HCK7E827JXKT","role":"assistant","author":"ana","status":"done","parts":[{"type":"reasoning","text":"r1 r2 "},{"type":"text","text":"t1 t2 t3 t4 t5 t6 t7 t8 "}],"provider":"sim","model":"sim","truncated":true,"usage":{"input_tokens":55,"output_tokens":12}}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPVWM6B716ZVHATJRK3Q', NULL, 0, NULL, '{"id":"01MBGNDPVWM6B716ZVHATJRK3Q","turn":"01MBGNDPVWBFXACEVRN5J1M9AZ","parent":null,"role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"tool=2 tokens=2"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPVWDJJQXS680XCBM5S3', '01MBGNDPVWM6B716ZVHATJRK3Q', 0, NULL, '{"id":"01MBGNDPVWDJJQXS680XCBM5S3","turn":"01MBGNDPVWBFXACEVRN5J1M9AZ","parent":"01MBGNDPVWM6B716ZVHATJRK3Q","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"t1 t2."},{"type":"tool","id":"step_01MBGNDPX0J8T9JCK9MM6JQN8V","name":"shell","status":"completed","preview":"echo 1"},{"type":"tool","id":"step_01MBGNDPX01NXJ7E8PR3TJXM69","name":"shell","status":"completed","preview":"echo 2"}],"provider":"agent","model":"default","usage":{"input_tokens":5,"output_tokens":2},"session":"ses_01MBGNDPW92BKHE6EK0Z6199KB"}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPZXY70YQAE1MBWCAYEF', '01MBGNDPVWDJJQXS680XCBM5S3', 0, NULL, '{"id":"01MBGNDPZXY70YQAE1MBWCAYEF","turn":"01MBGNDPZXV7BT5EX8F1FP6SSE","parent":"01MBGNDPVWDJJQXS680XCBM5S3","role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"approve=2 tokens=1"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPZX1MS03KZASWRRMTFW', '01MBGNDPZXY70YQAE1MBWCAYEF', 0, NULL, '{"id":"01MBGNDPZX1MS03KZASWRRMTFW","turn":"01MBGNDPZXV7BT5EX8F1FP6SSE","parent":"01MBGNDPZXY70YQAE1MBWCAYEF","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"Command 1 was allowed. Command 2 was denied. t1."},{"type":"tool","id":"step_01MBGNDQ0B9QZ75CB5D9J0HK35","name":"shell","status":"completed","preview":"rm scratch-1"},{"type":"tool","id":"step_01MBGNDQ0BHHWD7K9QJ54XZGFW","name":"shell","status":"failed","preview":"rm scratch-2"}],"provider":"agent","model":"default","usage":{"input_tokens":6,"output_tokens":1},"session":"ses_01MBGNDPW92BKHE6EK0Z6199KB"}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ4QAQKJX67WXFG98KEQ', '01MBGNDPZX1MS03KZASWRRMTFW', 0, NULL, '{"id":"01MBGNDQ4QAQKJX67WXFG98KEQ","turn":"01MBGNDQ4Q7T11666M4VRPSMC2","parent":"01MBGNDPZX1MS03KZASWRRMTFW","role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"ask=1 tokens=1"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ4QHJP1AKH4P43PW345', '01MBGNDQ4QAQKJX67WXFG98KEQ', 0, NULL, '{"id":"01MBGNDQ4QHJP1AKH4P43PW345","turn":"01MBGNDQ4Q7T11666M4VRPSMC2","parent":"01MBGNDQ4QAQKJX67WXFG98KEQ","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"You chose blue \u0000. t1."}],"provider":"agent","model":"default","usage":{"input_tokens":5,"output_tokens":1},"session":"ses_01MBGNDPW92BKHE6EK0Z6199KB"}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ9V93CNHZESQ5DTG38J', '01MBGNDQ4QHJP1AKH4P43PW345', 0, NULL, '{"id":"01MBGNDQ9V93CNHZESQ5DTG38J","turn":"01MBGNDQ9VAKSSP8SWYDB3HR0G","parent":"01MBGNDQ4QHJP1AKH4P43PW345","role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"approve=1 tokens=1"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ9V7QVF71TGSXMPBTAH', '01MBGNDQ9V93CNHZESQ5DTG38J', 0, NULL, '{"id":"01MBGNDQ9V7QVF71TGSXMPBTAH","turn":"01MBGNDQ9VAKSSP8SWYDB3HR0G","parent":"01MBGNDQ9V93CNHZESQ5DTG38J","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"Command 1 was allowed. t1."},{"type":"tool","id":"step_01MBGNDQA44PRDP974X1NEZGAM","name":"shell","status":"completed","preview":"rm scratch-1"}],"provider":"agent","model":"default","usage":{"input_tokens":6,"output_tokens":1},"session":"ses_01MBGNDPW92BKHE6EK0Z6199KB"}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQDTT7G094ZAB2ZGY702', '01MBGNDQ9V7QVF71TGSXMPBTAH', 0, NULL, '{"id":"01MBGNDQDTT7G094ZAB2ZGY702","turn":"01MBGNDQDTBJ7RE6B43S6RSEDP","parent":"01MBGNDQ9V7QVF71TGSXMPBTAH","role":"user","author":"ana","author_name":"ana","status":"done","parts":[{"type":"text","text":"approve=1 tokens=1"}]}');
INSERT INTO public.messages VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQDTDE32VH8SAVE6GB1J', '01MBGNDQDTT7G094ZAB2ZGY702', 0, NULL, '{"id":"01MBGNDQDTDE32VH8SAVE6GB1J","turn":"01MBGNDQDTBJ7RE6B43S6RSEDP","parent":"01MBGNDQDTT7G094ZAB2ZGY702","role":"assistant","author":"ana","status":"done","parts":[{"type":"text","text":"Command 1 was allowed. t1."},{"type":"tool","id":"step_01MBGNDQE26GR9DGKC8BGTS2GV","name":"shell","status":"completed","preview":"rm scratch-1"}],"provider":"agent","model":"default","usage":{"input_tokens":6,"output_tokens":1},"session":"ses_01MBGNDPW92BKHE6EK0Z6199KB"}');
INSERT INTO public.messages VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', '01MBGNDSQKVKQYT133PB10CTYD', NULL, 0, NULL, '{"id":"01MBGNDSQKVKQYT133PB10CTYD","turn":"01MBGNDSQKW89RBJ5G5K4DZXAX","parent":null,"role":"user","author":"cy","status":"done","parts":[{"type":"text","text":"reasoning=2 tokens=9 fail=stall after=3"}]}');
INSERT INTO public.messages VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', '01MBGNDSQK7YFRMEDCPX43KYFN', '01MBGNDSQKVKQYT133PB10CTYD', 1, NULL, '{"id":"01MBGNDSQK7YFRMEDCPX43KYFN","turn":"01MBGNDSQKW89RBJ5G5K4DZXAX","parent":"01MBGNDSQKVKQYT133PB10CTYD","role":"assistant","author":"cy","status":"streaming","parts":[],"provider":"sim","model":"sim"}');
INSERT INTO public.messages VALUES ('01MBGNDSQGT1QCYYQR8KGZ6SK4', '01MBGNDSQPYK0668REDW6FQGF8', NULL, 1, NULL, '{"id":"01MBGNDSQPYK0668REDW6FQGF8","turn":"01MBGNDSQPPHYNVE760VYQ4JKP","parent":null,"role":"user","author":"cy","status":"queued","parts":[{"type":"text","text":"tokens=2 queued"}],"place":1}');
INSERT INTO public.messages VALUES ('01MBGNDSQSDNS3H7AYVTV8FD9J', '01MBGNDSQWT1CKP2WZ6Y14DJ18', NULL, 0, NULL, '{"id":"01MBGNDSQWT1CKP2WZ6Y14DJ18","turn":"01MBGNDSQWEMHHB1NDCY3Q246E","parent":null,"role":"user","author":"cy","status":"done","parts":[{"type":"text","text":"approve=1 tokens=1"}]}');
INSERT INTO public.messages VALUES ('01MBGNDSQSDNS3H7AYVTV8FD9J', '01MBGNDSQW72QWZ2YJ2D1MC2F9', '01MBGNDSQWT1CKP2WZ6Y14DJ18', 1, NULL, '{"id":"01MBGNDSQW72QWZ2YJ2D1MC2F9","turn":"01MBGNDSQWEMHHB1NDCY3Q246E","parent":"01MBGNDSQWT1CKP2WZ6Y14DJ18","role":"assistant","author":"cy","status":"streaming","parts":[],"provider":"agent","model":"default"}');
INSERT INTO public.nodes VALUES ('01MBGNDN7YWN145JD0PMSAKG0T', '2027-01-04 15:34:59.424323+00', 95);
INSERT INTO public.pending VALUES ('01MBGNDSR65DSKPA3AEV7BZNSY', '01MBGNDSQSDNS3H7AYVTV8FD9J', '{"id":"01MBGNDSR65DSKPA3AEV7BZNSY","conversation":"01MBGNDSQSDNS3H7AYVTV8FD9J","owner":"cy","turn":"01MBGNDSQWEMHHB1NDCY3Q246E","author":"cy","provider":"agent","ask":{"text":"rm scratch-1","subject":{"kind":"approval","tool":"bash","command":"rm scratch-1","widest":"always"},"patience":{"secs":300,"nanos":0}}}');
INSERT INTO public.providers VALUES ('added', 'RoycB7fp0DNT8d+aC9azQ3ctaZZlorkWrxyCPVdXlsqCARGAIQPWoQd4tIfIrCsJ2rePMVXa+tkUHoyJsZhar9zCrOmWzspAOJyUGwZHp5PB2yzzGMFMgJUcXLnkRVn1ZQMfEqmlwqljwulZ/RWxMXkCnGhXMp6lo0LGIIUGBs8F3JGKfUSgB/aRZQFsy4yxGxo0N6AJli9HNe2E2VDSduqpUfJupyGqZNjwANTrCroZWAXk5yrP+A==');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (1, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNVAQQ4QGZQNXN38C5AP', '{-32273,-31813,-31601,-31079,-30152,-29938,-28861,-28711,-27980,-27888,-27793,-27557,-27453,-26852,-26805,-26692,-26355,-26077,-25771,-25522,-25383,-25240,-25189,-25060,-24646,-23878,-23185,-22636,-22320,-21541,-21503,-21483,-21343,-20455,-20367,-20201,-19570,-19518,-18864,-18717,-18462,-17623,-17304,-17180,-16881,-16785,-16352,-16281,-15841,-15636,-15350,-14977,-13730,-13591,-13284,-13137,-13024,-12890,-12841,-12397,-12367,-12081,-11526,-10828,-10640,-10522,-10257,-10233,-10153,-10094,-9962,-9803,-9784,-9651,-9637,-9459,-8961,-8447,-8387,-8361,-7943,-7441,-7317,-7022,-6611,-6478,-5913,-5183,-5113,-5024,-4647,-4108,-3672,-3563,-3395,-3211,-3151,-3113,-2497,-2481,-2185,-1781,-1551,-1345,-1149,-1132,-487,631,759,1126,1488,2085,2419,2657,3924,4135,4635,4751,5013,5184,8242,8842,9360,11524,12562,12842,13535,14286,14359,14676,14787,15038,15270,15794,16005,16251,16855,17041,17251,17375,17622,17696,18051,18855,19205,19250,19421,20196,20891,22084,22085,22792,22958,24035,25302,25714,25865,26243,27221,27540,27628,29462,29573,30285,30362,31685,31949,32074,32106,32274,32423,32424,32455,32590,32724}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (2, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDNZA2R778EYTJW7QXYX6', '{-28711,-27888,-27849,-27453,-26852,-26692,-25881,-25771,-25383,-24815,-24646,-24618,-23608,-22870,-21074,-20455,-19832,-19768,-19570,-19518,-19214,-18694,-17912,-17495,-16773,-15841,-15636,-15350,-14977,-13591,-13137,-13024,-12998,-12913,-12397,-12295,-11950,-11151,-10667,-10522,-10094,-9784,-9380,-8387,-7042,-7022,-5113,-3978,-3400,-3395,-3211,-2656,-2481,-1132,-93,232,1126,1488,2657,2993,3820,4579,5013,5084,6407,7054,7952,9360,9574,10311,12215,12562,14346,14359,14585,14676,14787,15270,16005,16115,17041,17622,17696,18013,18658,18671,20196,20891,21829,22084,22792,25302,26372,27745,29373,29872,30285,31949}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (3, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP2ZY6R30TWCHS1E9KTF', '{-32741,-31813,-31071,-28711,-27888,-26852,-26692,-26453,-26172,-25383,-25219,-24945,-24646,-24618,-22870,-22655,-20455,-19832,-19768,-19570,-19214,-15841,-15636,-15350,-15202,-14977,-13591,-13137,-13024,-12998,-12397,-11151,-10667,-10522,-10094,-9784,-9380,-8387,-7042,-7022,-5113,-4637,-3400,-3395,-3211,-2481,-1132,-403,-93,178,232,759,1126,1488,2285,2657,4044,5013,5084,5168,5970,6407,7054,7952,9360,10726,11980,12215,12562,14359,14676,14787,15270,16005,17041,17622,17696,18013,18658,20891,21829,22084,22792,26372,26945,29373,29872,30285,30340,31949}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (4, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP5CN65V540JDHHRMM1P', '{-32741,-31813,-31071,-28711,-27888,-26852,-26692,-26453,-26172,-25383,-25219,-24945,-24646,-24618,-22870,-22655,-20455,-19832,-19768,-19570,-19214,-15841,-15636,-15350,-15202,-14977,-13591,-13137,-13024,-12998,-12397,-11151,-10667,-10522,-10094,-9784,-9380,-8387,-7042,-7022,-5113,-4637,-3400,-3395,-3211,-2481,-1132,-403,-93,178,232,759,1126,1488,2285,2657,4044,5013,5084,5168,5970,6407,7054,7952,9360,10726,11980,12215,12562,14359,14676,14787,15270,16005,17041,17622,17696,18013,18658,20891,21829,22084,22792,26372,26945,29373,29872,30285,30340,31949}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (5, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDP90FKZ4V85VH84TFS5J', '{-31947,-31601,-30327,-28854,-28711,-28452,-27888,-27453,-27348,-26852,-26420,-25383,-24849,-24646,-20931,-20455,-19570,-19525,-18854,-18462,-18380,-15841,-15636,-15211,-13730,-13284,-13137,-13024,-12980,-12685,-11275,-10862,-10522,-10322,-10233,-10094,-9784,-9688,-9323,-8746,-8387,-7826,-7042,-7022,-6494,-6241,-5113,-3638,-3395,-3211,-2481,-1132,759,1126,1488,2579,2657,5013,6657,7236,8875,9007,9360,11243,11980,14242,14359,14787,15646,16005,17622,17696,18013,18452,18496,20836,20891,21379,22063,22084,22792,26945,27323,28606,29089,29401,30285,31483,31949,32074}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (6, '01MBGNDNTX28PKY9V5143BCR6X', NULL, '{-32477,-28910,-27803,-27201,-26180,-20549,-19570,-15636,-15350,-13284,-13137,-11924,-10542,-10233,-10094,-9784,-9637,-649,339,2004,14071,14346,18842,21921,22180,25654,28441,31685,32724}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (7, '01MBGNDNTX28PKY9V5143BCR6X', '01MBGNDPC49W1E7WF326S5BJ9S', '{-32392,-32301,-29100,-28333,-27888,-27532,-26852,-26729,-26692,-26453,-23040,-22655,-20455,-20201,-19570,-17147,-15841,-15636,-15211,-14476,-13591,-13452,-13137,-13024,-12975,-12397,-11052,-10522,-10340,-10094,-8387,-7042,-7022,-6310,-6241,-3395,-3211,-2670,-2481,-2151,-403,600,1092,1488,2127,2655,2657,4973,6158,9197,9360,11980,14107,14359,14787,15379,16005,16576,17033,17041,17622,17696,17896,20669,20891,22084,22792,23547,25608,26125,27628,28975,29279,30285,31949}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (8, '01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDNVAQQ4QGZQNXN38C5AP', '{-32273,-31813,-31601,-31079,-30152,-29938,-28861,-28711,-27980,-27888,-27793,-27557,-27453,-26852,-26805,-26692,-26355,-26077,-25771,-25522,-25383,-25240,-25189,-25060,-24646,-23878,-23185,-22636,-22320,-21541,-21503,-21483,-21343,-20455,-20367,-20201,-19570,-19518,-18864,-18717,-18462,-17623,-17304,-17180,-16881,-16785,-16352,-16281,-15841,-15636,-15350,-14977,-13730,-13591,-13284,-13137,-13024,-12890,-12841,-12397,-12367,-12081,-11526,-10828,-10640,-10522,-10257,-10233,-10153,-10094,-9962,-9803,-9784,-9651,-9637,-9459,-8961,-8447,-8387,-8361,-7943,-7441,-7317,-7022,-6611,-6478,-5913,-5183,-5113,-5024,-4647,-4108,-3672,-3563,-3395,-3211,-3151,-3113,-2497,-2481,-2185,-1781,-1551,-1345,-1149,-1132,-487,631,759,1126,1488,2085,2419,2657,3924,4135,4635,4751,5013,5184,8242,8842,9360,11524,12562,12842,13535,14286,14359,14676,14787,15038,15270,15794,16005,16251,16855,17041,17251,17375,17622,17696,18051,18855,19205,19250,19421,20196,20891,22084,22085,22792,22958,24035,25302,25714,25865,26243,27221,27540,27628,29462,29573,30285,30362,31685,31949,32074,32106,32274,32423,32424,32455,32590,32724}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (9, '01MBGNDPE9MFF2RDQH1KM3V92Q', NULL, '{-32477,-28910,-27803,-27201,-26180,-20549,-19570,-15636,-15350,-13284,-13137,-11924,-10542,-10233,-10094,-9784,-9637,-649,339,2004,14071,14346,18842,21921,22180,25654,28441,31685,32724}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (10, '01MBGNDPE9MFF2RDQH1KM3V92Q', '01MBGNDPEJN1N8PZ1ZWZWJYDSZ', '{-32392,-32189,-31161,-30112,-29100,-27888,-27453,-27159,-26852,-26707,-26692,-26078,-21725,-20455,-20201,-20131,-19784,-19720,-19570,-17495,-16500,-15841,-15636,-15211,-13137,-12975,-12397,-12060,-10522,-10340,-10233,-10094,-9784,-9637,-8458,-8387,-7022,-6701,-6241,-5004,-4850,-3395,-3235,-3211,-2481,-26,339,1488,1554,2004,2133,2657,3921,5013,5378,5475,9360,10214,11388,12131,14359,14787,15270,16005,16275,17041,17622,17696,17896,20196,20891,22084,22792,24620,25828,26747,28452,29279,29872,30285,30727,31135,31949,32661}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (11, '01MBGNDPGVQCMM80BXFX3WYAB7', '01MBGNDPH4S5QF9NC09RCDCWCM', '{-32763,-32392,-32189,-31161,-30125,-29100,-27888,-27159,-26852,-26707,-26692,-26420,-26078,-25383,-24275,-20455,-20201,-19879,-19784,-19720,-19570,-17540,-17495,-16500,-15841,-15636,-14977,-13137,-13024,-12975,-12397,-12060,-10522,-10340,-10233,-10094,-9784,-9637,-8458,-8387,-7035,-7022,-6701,-5113,-5004,-3395,-3235,-3211,-2481,-26,91,339,1488,1554,2004,2657,3921,5013,7236,9360,10214,11524,12923,13399,14359,14787,15270,16005,16275,16855,16955,17041,17622,17696,17896,20196,20891,22084,22792,25828,25865,26747,28452,29279,30285,30727,31034,31135,31587,31949,32661}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (12, '01MBGNDPKT6KX24E78K05Z1YAJ', '01MBGNDPM2978V934SMH18XWY3', '{-32481,-31601,-31185,-30645,-28711,-28452,-28166,-27888,-27793,-27692,-27532,-27453,-27159,-27003,-26852,-26506,-26420,-25771,-25522,-25383,-25060,-24945,-24646,-22721,-22493,-21541,-21074,-20455,-19815,-19570,-16785,-15841,-15636,-15350,-14487,-13730,-13284,-13216,-13137,-13024,-12841,-11275,-11173,-10828,-10522,-10357,-10094,-9962,-9784,-9651,-9345,-9149,-8387,-8361,-7826,-7418,-7022,-6728,-6623,-6478,-5563,-5281,-5113,-4632,-4108,-3569,-3473,-3400,-3395,-3211,-3151,-2481,-1781,-1551,-1333,-1132,-154,479,759,1126,1488,1556,2657,2665,2848,3024,3264,3936,5013,5236,5958,6507,7236,8842,9045,9360,11524,12463,12562,12842,13535,14286,14359,14676,14787,15038,15270,15646,16005,16855,17069,17622,17696,18004,18013,18051,18855,20196,20891,22084,22085,22792,23155,23321,25375,25607,25865,26747,27477,29322,29401,29982,30232,30285,31949,32074,32274,32424,32590}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (13, '01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPVWDJJQXS680XCBM5S3', '{-28711,-27888,-26852,-26692,-26420,-25383,-25164,-24646,-22870,-21489,-19832,-19570,-18462,-15841,-15636,-13137,-12841,-12397,-11151,-10667,-10522,-10322,-10233,-10094,-8387,-7022,-5113,-3400,-3395,-3211,-2481,-1132,232,1126,1488,2657,4263,5013,7236,9360,10609,14286,14359,14787,15646,16005,17041,17622,17696,18013,20481,20891,20930,21335,22084,22792,26372,30285,31949}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (14, '01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDPZX1MS03KZASWRRMTFW', '{-32748,-32392,-32163,-31091,-30356,-28382,-27970,-27888,-27218,-27159,-26852,-26692,-26184,-25530,-25383,-25056,-24945,-23513,-23173,-22074,-21967,-21882,-21074,-20882,-20455,-20380,-20367,-19850,-19832,-19570,-19518,-19515,-18717,-18055,-17449,-16409,-16260,-15841,-15636,-14977,-14802,-14476,-13730,-13137,-13024,-12998,-12975,-12913,-12841,-12825,-12397,-12086,-12060,-10830,-10522,-10480,-10340,-10233,-10094,-9784,-8976,-8387,-7997,-7042,-7022,-6310,-5762,-5435,-4272,-3400,-3395,-3211,-3090,-2481,-1353,-1043,-162,62,338,356,448,660,1126,1488,1556,1757,2657,2937,3936,4531,4611,5013,5084,5119,5837,6085,8090,9043,9360,9680,12137,12167,12723,13299,13966,14286,14359,14585,14787,15038,15257,15319,16040,16501,16625,16733,17041,17696,17725,17896,18013,18045,19736,20154,20669,20891,21579,22084,22753,22758,22792,23788,24948,25302,27311,27628,27745,29279,30285,31244,31949,32289,32424,32511}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (15, '01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ4QHJP1AKH4P43PW345', '{-32732,-32392,-29100,-28910,-28711,-27888,-26852,-26692,-25690,-20931,-20367,-19850,-19720,-19570,-19093,-18485,-17342,-17220,-16281,-15841,-15636,-13730,-13591,-13284,-13137,-13024,-12975,-12841,-12686,-12397,-12334,-12311,-12192,-10904,-10522,-10340,-10233,-10094,-9642,-9637,-9122,-8961,-8821,-8424,-8387,-8026,-7022,-4637,-4272,-4224,-3910,-3395,-3211,-2481,-1043,339,998,1476,1488,2585,2657,3490,4751,5013,6841,9360,11183,12990,13209,14071,14359,14787,17041,17696,17725,17896,20415,20891,21698,22084,22792,23426,23788,25130,25653,25654,28227,28534,29106,29279,29804,29987,30285,31685,31949,32424}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (16, '01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQ9V7QVF71TGSXMPBTAH', '{-32748,-32392,-32163,-31091,-30356,-29100,-28711,-28382,-27888,-27218,-27159,-26852,-26692,-25530,-23513,-23173,-21882,-21074,-20882,-20455,-20380,-20367,-19850,-19832,-19570,-19518,-19515,-18717,-15841,-15636,-14977,-14802,-14476,-13730,-13137,-13024,-12998,-12975,-12913,-12841,-12825,-12397,-12060,-10830,-10522,-10480,-10340,-10233,-10094,-8976,-8387,-7997,-7042,-7022,-6310,-3395,-3211,-3090,-2481,-1353,-1043,-162,62,338,356,448,660,1488,1757,2657,2937,2993,3936,4611,5013,5084,5119,5837,6085,7245,9043,9360,9680,12137,12723,13966,14359,14585,14787,15257,16040,16501,16625,16733,17041,17696,17725,17896,20669,20891,22084,22753,22758,22792,23788,24948,25302,27311,27628,27745,29279,30285,31244,31949,32289,32424,32511}');
INSERT INTO public.search_entries OVERRIDING SYSTEM VALUE VALUES (17, '01MBGNDPV03XPFSMM0RP7WHXPY', '01MBGNDQDTDE32VH8SAVE6GB1J', '{-32748,-32392,-32163,-31091,-30356,-29100,-28711,-28382,-27888,-27218,-27159,-26852,-26692,-25530,-23513,-23173,-21882,-21074,-20882,-20455,-20380,-20367,-19850,-19832,-19570,-19518,-19515,-18717,-15841,-15636,-14977,-14802,-14476,-13730,-13137,-13024,-12998,-12975,-12913,-12841,-12825,-12397,-12060,-10830,-10522,-10480,-10340,-10233,-10094,-8976,-8387,-7997,-7042,-7022,-6310,-3395,-3211,-3090,-2481,-1353,-1043,-162,62,338,356,448,660,1488,1757,2657,2937,2993,3936,4611,5013,5084,5119,5837,6085,7245,9043,9360,9680,12137,12723,13966,14359,14585,14787,15257,16040,16501,16625,16733,17041,17696,17725,17896,20669,20891,22084,22753,22758,22792,23788,24948,25302,27311,27628,27745,29279,30285,31244,31949,32289,32424,32511}');
INSERT INTO public.titled_sessions VALUES ('01MBGNDPV03XPFSMM0RP7WHXPY', '["agent","ses_01MBGNDPW92BKHE6EK0Z6199KB"]');
INSERT INTO public.tokens VALUES ('01MBGNDNR2H2ESPW137MVP5FJ5', 'ana', '{"id":"01MBGNDNR2H2ESPW137MVP5FJ5","user":"ana","name":"first","digest":"0d2dcaa61e9983fcc787a588d29f29a06e8ace90619bd95de7b845a746457224","kind":"program"}');
INSERT INTO public.tokens VALUES ('01MBGNDNRKVYXQW8EQNKD4SRG7', 'ben', '{"id":"01MBGNDNRKVYXQW8EQNKD4SRG7","user":"ben","name":"first","digest":"60fa563c7590c81dcf74d57ace1444622ee6bf82f62ed43f6bdb6eae04d76a67","kind":"program"}');
INSERT INTO public.tokens VALUES ('01MBGNDNRVQE63E7537HWTHG1C', 'cy', '{"id":"01MBGNDNRVQE63E7537HWTHG1C","user":"cy","name":"first","digest":"ed3afdb6d7feb0dfff912c5ffa3a2c57183f75a06a001ba2e65bb89ab3713640","kind":"program"}');
INSERT INTO public.tokens VALUES ('01MBGNDNT98QWK64NR4A43Z5GJ', 'ana', '{"id":"01MBGNDNT98QWK64NR4A43Z5GJ","user":"ana","name":"laptop","digest":"675dfb99ee70edd0618cb5f1f6f3b7863d4447e531da5da69187ded6a6b4c0b6","kind":"program"}');
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 48, 7, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 59, 2, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 58, 2, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 58, 2, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 67, 2, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ben', 'sim', '"sim"', 76, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 58, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 31, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'sim', '"sim"', 55, 12, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'agent', '"default"', 5, 2, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'agent', '"default"', 6, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'agent', '"default"', 5, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'agent', '"default"', 6, 1, 0);
INSERT INTO public.usage VALUES ('2027-01-04', 'ana', 'agent', '"default"', 6, 1, 0);
INSERT INTO public.users VALUES ('owner', '{}', '{"id":"owner","name":"owner","role":"admin","groups":[]}');
INSERT INTO public.users VALUES ('cy', '{}', '{"id":"cy","name":"cy","role":"member","groups":["crew"]}');
INSERT INTO public.users VALUES ('gone', '{}', NULL);
INSERT INTO public.users VALUES ('ben', '{}', '{"id":"ben","name":"ben","role":"member","groups":["crew"],"limits":{"tokens":null,"turns_per_minute":100,"concurrent_turns":null}}');
INSERT INTO public.users VALUES ('ana', '{"default":null,"settled":false,"manner":{"instructions":"Use metric units.","reply_language":"French"}}', '{"id":"ana","name":"ana","role":"member","groups":["crew"]}');
SELECT pg_catalog.setval('public.bulletins_number_seq', 1, false);
SELECT pg_catalog.setval('public.holds_number_seq', 1, false);
SELECT pg_catalog.setval('public.search_entries_number_seq', 17, true);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.attachments
    ADD CONSTRAINT attachments_pkey PRIMARY KEY (conversation, id);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.bulletins
    ADD CONSTRAINT bulletins_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (conversation, number);
ALTER TABLE ONLY public.conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (request);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.identities
    ADD CONSTRAINT identities_pkey PRIMARY KEY (identity);
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (conversation);
ALTER TABLE ONLY public.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (conversation, member);
ALTER TABLE ONLY public.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (conversation, id);
ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pending
    ADD CONSTRAINT pending_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.providers
    ADD CONSTRAINT providers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.search_entries
    ADD CONSTRAINT search_entries_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.titled_sessions
    ADD CONSTRAINT titled_sessions_pkey PRIMARY KEY (conversation, session);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);
CREATE INDEX conversations_by_activity ON public.conversations USING btree (owner, updated_at, id);
CREATE UNIQUE INDEX conversations_by_key ON public.conversations USING btree (owner, client_key) WHERE (client_key IS NOT NULL);
CREATE INDEX conversations_by_parent ON public.conversations USING btree (parent) WHERE (parent IS NOT NULL);
CREATE INDEX decisions_by_owner ON public.decisions USING btree (owner, request);
CREATE INDEX grants_by_conversation ON public.grants USING btree (conversation);
CREATE INDEX grants_by_grantor ON public.grants USING btree (grantor, id);
CREATE INDEX holds_by_line ON public.holds USING btree (line, number);
CREATE INDEX leases_by_node ON public.leases USING btree (node);
CREATE INDEX members_by_person ON public.members USING btree (member, conversation);
CREATE UNIQUE INDEX messages_by_key ON public.messages USING btree (conversation, idempotency_key) WHERE (idempotency_key IS NOT NULL);
CREATE INDEX messages_open ON public.messages USING btree (conversation) WHERE (is_open = 1);
CREATE INDEX pending_by_conversation ON public.pending USING btree (conversation);
CREATE INDEX search_entries_by_conversation ON public.search_entries USING btree (conversation);
CREATE INDEX search_entries_by_terms ON public.search_entries USING gin (terms);
CREATE INDEX search_entries_unfiled ON public.search_entries USING btree (number) WHERE (terms IS NULL);
CREATE INDEX tokens_by_holder ON public.tokens USING btree (holder);
CREATE INDEX usage_by_day ON public.usage USING btree (day);
CREATE INDEX usage_by_person ON public.usage USING btree (person, day) INCLUDE (input, output);
ALTER TABLE ONLY public.attachments
    ADD CONSTRAINT attachments_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.conversations
    ADD CONSTRAINT conversations_owner_fkey FOREIGN KEY (owner) REFERENCES public.users(id);
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_node_fkey FOREIGN KEY (node) REFERENCES public.nodes(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_node_fkey FOREIGN KEY (node) REFERENCES public.nodes(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.messages
    ADD CONSTRAINT messages_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.search_entries
    ADD CONSTRAINT search_entries_conversation_fkey FOREIGN KEY (conversation) REFERENCES public.conversations(id) ON DELETE CASCADE;
