//! Renders the layout that all screens share: header, banner, list, detail pane, toast and footer.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::Clear;

use super::app::App;
use super::keys::{Action, Command};
use super::theme::TextStyle;
use super::widgets::{Block, Canvas, ClickTarget, Text, layout_blocks};

/// The minimum terminal width at which the detail pane is beside the list instead of below it.
const SIDE_BY_SIDE_MIN_WIDTH: u16 = 130;

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let commands = self.list_commands();
        let mut canvas = Canvas { frame, theme: self.theme, click_targets: Vec::new() };
        let [header, banner, body, footer] = Layout::vertical(
            [1, 1, 0, 1].map(|rows| if rows > 0 { Constraint::Length(rows) } else { Constraint::Fill(1) }),
        )
        .areas(canvas.frame.area());
        self.draw_header(&mut canvas, header);

        let top_index = self.screens.len() - 1;
        let screen = &mut self.screens[top_index];
        canvas.draw_line(banner, &Text::from(" ").append(screen.render_banner(&self.ui)));
        let pane = screen.render_pane(&self.ui, self.pane.tab);
        let [list_area, pane_area] = match &pane {
            None => [body, Rect::ZERO],
            Some(_) if self.pane.is_zoomed => [Rect::ZERO, body],
            Some(_) if body.width >= SIDE_BY_SIDE_MIN_WIDTH => {
                Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).areas(body)
            }
            Some(_) => Layout::vertical([
                Constraint::Length(
                    screen.list_mut().get_preferred_height().clamp(body.height / 4, body.height * 11 / 20),
                ),
                Constraint::Fill(1),
            ])
            .areas(body),
        };
        let empty_message = screen.get_empty_message(&self.ui);
        screen.list_mut().draw(&mut canvas, list_area, self.ui.now(), &empty_message);
        if let Some(pane) = pane {
            self.pane.draw(&mut canvas, pane_area, &pane, screen.get_tab_titles());
        }
        self.draw_toast(&mut canvas, body);
        draw_footer(&mut canvas, footer, &commands);
        if let Some(dialog) = &mut self.dialog {
            dialog.draw(&mut canvas);
        }
        self.click_targets = canvas.click_targets;
    }

    fn draw_header(&self, canvas: &mut Canvas, area: Rect) {
        let identity = &self.ui.identity;
        let state = match (self.is_flow_running && self.dialog.is_none(), identity.read_only) {
            (true, _) => " Working… ",
            (_, true) => " read-only ",
            _ => " ",
        };
        let role = if identity.caller.is_admin() { "(administrator) " } else { "(user) " };
        let identity_text = Text::styled(state, TextStyle::Warning)
            .append(format!("{} @ {} ", identity.caller.user.name, self.ui.client.format_endpoint()))
            .append(Text::styled(role, TextStyle::Dim));
        let [left, right] =
            Layout::horizontal([Constraint::Fill(1), Constraint::Length(identity_text.width() as u16)]).areas(area);
        let mut titles: Vec<String> = self.screens.iter().map(|screen| screen.get_title()).collect();
        let breadcrumbs = loop {
            let breadcrumbs =
                Text::styled(" lakebin  ", TextStyle::Accent).append(Text::styled(titles.join(" › "), TextStyle::Bold));
            if breadcrumbs.width() <= usize::from(left.width) || titles.len() == 1 {
                break breadcrumbs;
            }
            titles.remove(0);
        };
        canvas.draw_line(left, &breadcrumbs);
        canvas.draw_line(right, &identity_text);
    }

    fn draw_toast(&self, canvas: &mut Canvas, body: Rect) {
        let Some((style, text, _)) = &self.toast else { return };
        let blocks: Vec<Block> = text.lines().map(|line| Block::styled(line, *style)).collect();
        let lines = layout_blocks(&blocks, body.width.saturating_sub(4), 0);
        let [_, area] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(lines.len().min(6) as u16 + 2)]).areas(body);
        canvas.frame.render_widget(Clear, area);
        let inner_area = canvas.draw_box(area, &Text::default(), *style);
        canvas.draw_lines(inner_area, &lines);
    }
}

/// Draws as many commands as fit in `area`. The help command is always included.
fn draw_footer(canvas: &mut Canvas, area: Rect, commands: &[Command]) {
    let render_hint = |command: &Command| {
        let (key_style, label_style) = if command.disabled_reason.is_some() {
            (TextStyle::Dim, TextStyle::Dim)
        } else {
            (TextStyle::Accent, TextStyle::Plain)
        };
        (
            command.action,
            Text::styled(format!(" {}", command.action.get_binding().keys[0]), key_style)
                .append(Text::styled(format!(" {} ", command.label), label_style)),
        )
    };
    let screen_commands = commands.iter().filter(|command| !Action::list_global_actions().contains(&command.action));
    let global_commands = [Action::Filter, Action::SwitchUser, Action::Actions, Action::Quit]
        .map(|action| commands.iter().find(|command| command.action == action));
    let help = render_hint(&Action::Help.to_command());
    let mut remaining_width = usize::from(area.width).saturating_sub(help.1.width());
    let visible_hints =
        screen_commands.chain(global_commands.into_iter().flatten()).map(render_hint).take_while(|(_, text)| {
            remaining_width.checked_sub(text.width()).inspect(|width| remaining_width = *width).is_some()
        });
    canvas.draw_clickable_row(
        area,
        visible_hints.chain([help]).map(|(action, text)| (text, ClickTarget::Action(action), false)),
    );
}
